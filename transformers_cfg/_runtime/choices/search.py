"""Finds the log-probabilities of a catalogue's texts: of all of them, or of the best alone."""

import heapq
from collections import defaultdict
from math import inf

from transformers_cfg._runtime.backend import Prompt
from transformers_cfg._runtime.stepper import Path

from .catalogue import Catalogue
from .tree_reader import TreeReader

_AT_ONCE = 32  # prefixes that the best-first search expands together


def score_all(reader: TreeReader, prompt: Prompt, catalogue: Catalogue) -> dict[str, float]:
    """The log-probability of each text and its end, in the catalogue's order."""
    paths = {text: catalogue.path_of(text) for text in catalogue.texts}
    children: dict[Path, set[int]] = defaultdict(set)
    for path in paths.values():
        for length, token in enumerate(path):
            children[path[:length]].add(token)
    reader.read(prompt)
    totals: dict[Path, float] = {(): 0.0}
    ends: dict[Path, float] = {}
    for prefix, logprobs in reader.after_prefixes(paths.values()):
        ends[prefix] = totals[prefix] + reader.end_logprob(logprobs)
        for token in children.get(prefix, ()):
            totals[(*prefix, token)] = totals[prefix] + float(logprobs[token])
    return {text: ends[path] for text, path in paths.items()}


def score_best(
    reader: TreeReader, prompt: Prompt, catalogue: Catalogue, count: int
) -> dict[str, float]:
    """The same for the `count` likeliest texts alone, by best-first search.

    No text is likelier than its prefixes. So the search is exact, though it never expands a prefix
    that is less likely than `count` whole texts.
    """
    reader.read(prompt)
    found: dict[str, float] = {}
    frontier: list[tuple[float, Path]] = [(-0.0, ())]  # with the negated log-probabilities
    bar = -inf
    while frontier and -frontier[0][0] >= bar:
        best = (heapq.heappop(frontier) for _ in range(min(_AT_ONCE, len(frontier))))
        totals = {path: -cost for cost, path in best if -cost >= bar}
        for prefix, logprobs in reader.after_prefixes(list(totals)):
            if (total := totals.pop(prefix, None)) is None:
                continue
            if (text := catalogue.text_at(prefix)) is not None:
                found[text] = total + reader.end_logprob(logprobs)
            for token in catalogue.tokens_after(prefix):
                if token < len(logprobs):
                    heapq.heappush(frontier, (-total - float(logprobs[token]), (*prefix, token)))
        if len(found) >= count:
            found = dict(heapq.nlargest(count, found.items(), key=lambda item: item[1]))
            bar = min(found.values())
    return found
