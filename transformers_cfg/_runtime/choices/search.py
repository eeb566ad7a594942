"""Finds the log-probabilities of a catalogue's texts: of all of them, or of the best alone."""

import heapq
from collections import defaultdict
from math import inf

from transformers_cfg._errors import GrammarError
from transformers_cfg._runtime.backend import Prompt
from transformers_cfg._runtime.stepper import Path

from .catalogue import Catalogue
from .tree_reader import TreeReader

_AT_ONCE = 32  # prefixes that the best-first search expands together


def score_all(reader: TreeReader, prompt: Prompt, catalogue: Catalogue) -> dict[str, float]:
    """The log-probability of each text and its end, in the catalogue's order."""
    paths = {text: catalogue.path_of(text) for text in catalogue.texts}
    children: dict[Path, set[int]] = defaultdict(set)
    reader.read(prompt)
    for text, path in paths.items():
        if max(path, default=0) >= reader.width:
            raise GrammarError(
                f"the choice {text!r:.60} has the token {max(path)}, but the model has only "
                f"{reader.width}; reword it, or use the model's own tokenizer"
            )
        for length, token in enumerate(path):
            children[path[:length]].add(token)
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
        ahead = [_read_ahead(catalogue, path, reader.width) for path in totals]
        reached = {path[:length] for path in ahead for length in range(len(path) + 1)}
        for prefix, logprobs in reader.after_prefixes(ahead):
            if (total := totals.pop(prefix, None)) is None:
                continue
            for text in catalogue.texts_at(prefix):
                found[text] = total + reader.end_logprob(logprobs)
            for token in catalogue.tokens_after(prefix):
                if (child := (*prefix, token)) in reached:
                    totals[child] = total + float(logprobs[token])
                elif token < reader.width:
                    heapq.heappush(frontier, (-total - float(logprobs[token]), child))
        if len(found) >= count:
            found = dict(heapq.nlargest(count, found.items(), key=lambda item: item[1]))
            bar = min(found.values())
    # Too few means that the model cannot write the others, and `score_all` says why.
    return found if len(found) == count else score_all(reader, prompt, catalogue)


def _read_ahead(catalogue: Catalogue, path: Path, width: int) -> Path:
    """The path, extended to at most twice its length while there is only one way on.

    Each round reads its paths from their start, so a token a round would take quadratic time.
    """
    for _ in range(len(path)):
        tokens = list(catalogue.tokens_after(path))
        if len(tokens) != 1 or tokens[0] >= width:
            break
        path = (*path, tokens[0])
    return path
