"""The definition of a grammar: its expression, where that came from, and its compiled form."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from . import _kernel
from ._analysis.explain import explain
from ._analysis.lengths import least_costs
from ._analysis.sample import Sampler
from ._errors import GrammarError, Source, with_name
from ._expression.lowering import lower
from ._expression.nodes import Expression, Rule, Tokens, walk
from ._readers.files import Format
from ._threads import cached_property

if TYPE_CHECKING:
    from ._readers.json_schema.recipe import Recipe


@dataclass(eq=False, repr=False)
class Definition:
    """All that a `Grammar` holds. The later stages work on it, and users never see it."""

    expression: Expression
    name: str = "<grammar>"  # for messages
    source: Source | None = None
    format: Format | None = None
    recipe: Recipe | None = None
    validate: Callable[[str], object] | None = None  # makes a Python type's object from a sentence
    # For a chat's turn: gives the offset, the text and the grammar of the response in a sentence.
    find_response: Callable[[str], tuple[int, str, Definition]] | None = None
    # The grammar as compiled for each vocabulary that is still alive.
    languages: WeakKeyDictionary[object, _kernel.Language] = field(
        default_factory=WeakKeyDictionary
    )
    _lowered: tuple[_kernel.Grammar, list[Tokens]] | None = None

    def compile(self) -> tuple[_kernel.Grammar, list[Tokens]]:
        """The kernel's grammar and its token references. It raises if there is no sentence."""
        if self._lowered is None:
            compiled, references = lower(self.expression)
            if not compiled.has_sentences:
                raise self._no_sentence()
            self._lowered = compiled, references
        return self._lowered

    @property
    def compiled(self) -> _kernel.Grammar:
        return self.compile()[0]

    @cached_property
    def sampler(self) -> Sampler:
        self.compile()
        return Sampler(self.expression, self.name)

    def explain(self, text: str, name: str) -> str:
        """Why the text, which messages call `name`, is or is not a sentence."""
        return explain(self.expression, self.compiled, self.recipe, text, name)

    def _no_sentence(self) -> GrammarError:
        if self.recipe and self.recipe.negated_format:
            return self.recipe.no_value()
        hint = "Look for conditions that exclude each other"
        if self.format in ("gbnf", "lark"):
            costs = least_costs(self.expression)
            rules = (node for node in walk(self.expression) if isinstance(node, Rule))
            names = dict.fromkeys(repr(r.name) for r in rules if r.name and r not in costs)
            if names:
                hint = f"Give one of these rules a way to finish: {', '.join(list(names)[:8])}"
            else:  # a lexer's rules are only made where they have a sentence
                hint = "Look for a rule that cannot finish, or a terminal that another one hides"
        return with_name(self.name, GrammarError(f"no text matches this grammar. {hint}"))
