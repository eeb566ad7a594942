"""Reads the finite-state machines of interegular."""

from collections import defaultdict
from typing import Any

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import build_automaton, expression_of
from transformers_cfg._expression.nodes import Expression


def read_fsm(fsm: Any) -> Expression:
    if not all(hasattr(fsm, name) for name in ("alphabet", "initial", "finals", "map")):
        raise TypeError(
            f"expected an interegular FSM, not {type(fsm).__name__}; "
            "interegular.parse_pattern(pattern).to_fsm() makes one"
        )
    automaton = build_automaton(
        fsm.initial,
        lambda state: fsm.map.get(state, {}).items(),
        lambda state: state in fsm.finals,
        _characters_by_key(fsm.alphabet).__getitem__,
    )
    return expression_of(automaton)


def _characters_by_key(alphabet: Any) -> dict[int, list[tuple[int, int]]]:
    # Ignoring case leaves symbols such as "SS" in an alphabet. No character ever matches those.
    named = [symbol for symbol in alphabet if isinstance(symbol, str) and len(symbol) == 1]
    characters: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for symbol in named:
        characters[alphabet[symbol]].append((ord(symbol), ord(symbol)))
    for symbol in alphabet:
        if isinstance(symbol, str):
            continue
        if repr(symbol) != "anything_else":
            raise TypeError(f"the symbols of an FSM must be characters, not {symbol!r}")
        characters[alphabet[symbol]] += _ranges.complement(_ranges.of_characters(named))
    return characters
