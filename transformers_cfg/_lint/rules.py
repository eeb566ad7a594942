"""Finds mistakes in rules, whatever the format that they were read from."""

from collections.abc import Callable, Iterator, Mapping

from transformers_cfg._analysis.blanks import blank_nodes
from transformers_cfg._analysis.graph import derived_from
from transformers_cfg._analysis.lengths import least_costs
from transformers_cfg._expression.nodes import Choice, Expression, Repeat, Rule
from transformers_cfg._expression.regularity import groups

from .linter import Finding


def unbounded(what: str, offset: int, hint: str = "give it a bound, such as {0,20}") -> Finding:
    fault = "allows unbounded whitespace, which a model may write until its tokens run out"
    return offset, f"{what} {fault}; {hint}"


def unreachable(name: str, offset: int, start: str) -> Finding:
    return offset, f"the rule {name!r} is unreachable: {start!r} never uses it"


def unproductive(places: Mapping[Rule, int]) -> Iterator[Finding]:
    """Reports the rules that derive no sentence."""
    costs = least_costs(*places)
    for rule, offset in places.items():
        if rule not in costs:
            parts = _own_parts(rule, lambda node: node not in costs)
            needed = dict.fromkeys(repr(p.name) for p in parts if isinstance(p, Rule) and p.name)
            reason = "it matches no text"
            if needed:
                reason = (
                    f"each alternative needs {' or '.join(list(needed)[:4])}; add one that ends"
                )
            yield offset, f"the rule {rule.name!r} can never finish: {reason}"


def with_unbounded_whitespace(rules: list[Rule]) -> Iterator[Rule]:
    """Yields the rules with a loop, by repetition or by recursion, of nothing but whitespace."""
    blank = blank_nodes(*rules)
    loops: set[Expression] = {
        node for node in blank if isinstance(node, Repeat) and node.max is None
    }
    for group in groups(Choice(tuple(rule for rule in rules if rule in blank))):
        if len(group) > 1:
            loops.update(node for node in group if not isinstance(node, Rule))
    for rule in rules:
        if found := loops.intersection(_own_parts(rule, lambda _: True)):
            loops -= found
            yield rule


def _own_parts(rule: Rule, keep: Callable[[Expression], bool]) -> list[Expression]:
    """The nodes of a rule's body, up to and including the named rules that it uses."""
    found, seen = [rule.body], {rule.body}
    for node in found:
        if not (isinstance(node, Rule) and node.name):
            new = [part for part in derived_from(node) if part not in seen and keep(part)]
            seen.update(new)
            found += new
    return found
