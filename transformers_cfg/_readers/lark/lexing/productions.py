"""Has lark compile a grammar to productions, after charging for what that multiplies out."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lark.exceptions import LarkError
from lark.lexer import TerminalDef

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._expression.nodes import Choice, Expression, Repeat, Rule, Sequence
from transformers_cfg._work_meter import WorkMeter

from ..modules import standard_source
from ..syntax import load_grammar

_SYMBOL_WORK = 4  # for each symbol of each production
_UNROLLED = 50  # lark writes out a smaller count, and makes rules of a few copies for a larger
_COPIES_IN_A_RULE = 5
_RULES_FOR_A_COUNT = 64
_HUGE = 2**62


class Compiled(NamedTuple):
    terminals: list[TerminalDef]
    productions: list[Any]
    ignored: list[str]


def compile_with_lark(
    source: Source,
    path: Path | None,
    imported: Mapping[Path, Source | None],
    start: str,
    kept: set[str],
) -> Compiled:
    """Compiles a grammar that our reader has read, and gives lark the same files to import."""

    def find_import(folder: Any, name: str) -> tuple[str, str]:
        files = {file: found for file, found in imported.items() if found}
        beside = Path(folder, name) if isinstance(folder, str) else None
        file = beside if beside in files else next((f for f in files if f.match(name)), None)
        if file is None or (beside is None and standard_source(name)):
            found = standard_source(name)
            return name, found.text if found else ""
        return str(file), files[file].text

    try:
        text = source.text.removeprefix("\ufeff")
        grammar, _ = load_grammar.load_grammar(text, str(path or "<?>"), [find_import], False)
        compiled = Compiled(*grammar.compile([start], kept))
        empty = [each.name for each in compiled.terminals if each.pattern.min_width == 0]
    except LarkError as error:
        reason = " ".join(str(error).split())[:300]
        raise GrammarError(f"{source.name}: lark makes no LALR parser of this: {reason}") from None
    if empty:
        raise GrammarError(
            f"{source.name}: the terminal {empty[0]} can be empty, which lark's lexer refuses; "
            "make it match some text, and optional where it is used"
        )
    return compiled


def charge_expansion(rules: Iterable[Rule], meter: WorkMeter) -> None:
    """Charges for writing out each option and each small count as a production of its own."""

    def measure(node: Expression) -> tuple[int, int]:
        """Returns the number of productions, and a bound on the length of each."""
        if isinstance(node, Choice | Sequence):
            count, length = int(isinstance(node, Sequence)), 0
            for each, longest in map(measure, node.parts):
                if isinstance(node, Choice):
                    count, length = count + each, max(length, longest)
                else:
                    count, length = min(count * each, _HUGE), length + longest
            return count, max(length, 1)  # lark copies an empty group too
        if not isinstance(node, Repeat):
            return 1, 1
        count, length = measure(node.body)
        if node.max is not None and node.max < _UNROLLED:
            total = sum(count**copies for copies in range(node.min, node.max + 1))
            return min(total, _HUGE), length * max(node.max, 1)
        if node.max is None:
            charge(2 * count, length)
        else:
            charge(_RULES_FOR_A_COUNT * count**_COPIES_IN_A_RULE, length * _COPIES_IN_A_RULE)
        return 2, 2

    def charge(count: int, length: int) -> None:
        meter.spend(count * length * _SYMBOL_WORK, "has options that lark would multiply too far")

    for rule in rules:
        charge(*measure(rule.body))
