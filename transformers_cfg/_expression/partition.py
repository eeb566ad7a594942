"""Partition refinement, which finds the states of an automaton that behave alike."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from transformers_cfg._work_meter import LOOP, WorkMeter


def equivalence_classes(
    kinds: Sequence[Hashable],
    successors: Sequence[Iterable[int]],
    signature: Callable[[int, list[int]], Hashable],
    meter: WorkMeter,
) -> list[int]:
    """Numbers the states, so that two share a number only if their kinds and signatures are equal.

    `signature(state, numbers)` describes a state's transitions by the numbers of its successors.
    As in Hopcroft's algorithm (1971), only the predecessors of a changed state are looked at again.
    """
    known: dict[Hashable, int] = {}
    numbers = [known.setdefault(kind, len(known)) for kind in kinds]
    sizes = Counter(numbers)
    predecessors = _reversed(successors)
    changed: Iterable[int] = range(len(numbers))
    while changed:
        splits: dict[int, dict[Hashable, list[int]]] = defaultdict(dict)
        for state in changed:
            if sizes[numbers[state]] > 1:
                splits[numbers[state]].setdefault(signature(state, numbers), []).append(state)
        changed = set()
        for number, by_signature in splits.items():
            parts = sorted(by_signature.values(), key=len)
            size = sum(map(len, parts))
            meter.spend(size * LOOP, "needs too many states")
            for part in parts[:-1] if size == sizes[number] else parts:
                new = len(sizes)
                sizes[number], sizes[new] = sizes[number] - len(part), len(part)
                for state in part:
                    numbers[state] = new
                    changed.update(predecessors[state])
    return numbers


def coreachable(finals: Iterable[int], successors: Sequence[Iterable[int]]) -> set[int]:
    """Returns the states from which one of `finals` can be reached."""
    predecessors = _reversed(successors)
    found = set(finals)
    stack = list(found)
    while stack:
        new = set(predecessors[stack.pop()]) - found
        found |= new
        stack += new
    return found


def _reversed(successors: Sequence[Iterable[int]]) -> list[list[int]]:
    predecessors: list[list[int]] = [[] for _ in successors]
    for state, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(state)
    return predecessors
