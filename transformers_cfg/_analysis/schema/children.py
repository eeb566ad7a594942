"""Applies the keywords whose subschemas describe the items or the members of a value."""

from collections.abc import Callable, Iterator
from typing import Any

from transformers_cfg._readers.json_schema.document.fields import Fields
from transformers_cfg._readers.json_schema.document.references import Site

from .assertions import counted, may_match
from .instance import Value, quote
from .verdicts import UNDECIDED, Fault, Verdict

_Judge = Callable[[Site, Value], Verdict]


class Children:
    """The checks of a container's items or members against their subschemas."""

    def __init__(self, fields: Fields, value: Value, judge: _Judge) -> None:
        self._fields, self._value, self._judge = fields, value, judge

    def verdicts(self) -> Iterator[Verdict]:
        if self._value.kind == "array":
            yield from self._items()
            yield from self._contains()
        elif self._value.kind == "object":
            yield from self._members()

    def unevaluated(self, evaluated: frozenset[int]) -> Iterator[Verdict]:
        fields, value = self._fields, self._value
        keyword = "unevaluatedItems" if value.kind == "array" else "unevaluatedProperties"
        if keyword in fields.keywords:
            for index in range(len(value.items)):
                if index not in evaluated and (not value.keys or value.keys[index].is_complete):
                    yield self._apply(index, fields.schema[keyword], keyword)

    def _apply(self, index: int, schema: Any, *keys: str | int) -> Verdict:
        """Returns the verdict on one item or member, and marks it as evaluated."""
        site, item = self._fields.site.child(schema, *keys), self._value.items[index]
        verdict = self._judge(site, item)._replace(evaluated=frozenset([index]))
        if schema is False and verdict.fault:
            if self._value.keys:
                message = f"the key {self._value.keys[index]} is not allowed"
            else:
                message = f"no item is allowed at index {index}"
            return verdict._replace(fault=verdict.fault._replace(message=message))
        return verdict

    def _items(self) -> Iterator[Verdict]:
        fields = self._fields
        first, rest = "prefixItems", "items"
        if first not in fields.keywords and isinstance(fields.schema.get(rest), (list, tuple)):
            first, rest = "items", "additionalItems"
        prefix = fields.get(first, (list, tuple), "a list of schemas") or ()
        for index in range(len(self._value.items)):
            if index < len(prefix):
                yield self._apply(index, prefix[index], first, index)
            elif rest in fields.keywords:
                yield self._apply(index, fields.schema[rest], rest)

    def _contains(self) -> Iterator[Verdict]:
        fields, value = self._fields, self._value
        if "contains" not in fields.keywords:
            return
        site = fields.site.child(fields.schema["contains"], "contains")
        found = [self._judge(site, item) for item in value.items]
        possible = [index for index, verdict in enumerate(found) if not verdict.fails]
        matches = sum(verdict.holds for verdict in found)
        disputed = [verdict.fault for verdict in found if verdict.is_disputed and verdict.fault]
        evaluated = frozenset(possible if fields.draft >= 2020 else ())
        yield Verdict(is_final=len(possible) == matches + len(disputed), evaluated=evaluated)

        least, most = fields.count("minContains"), fields.count("maxContains")
        lower, least = ("contains", 1) if least is None else ("minContains", least)
        if value.is_complete and sum(not verdict.fault for verdict in found) < least:
            message = f"fewer than {counted(least, 'item')} of the array match `contains`"
            message = "no item of the array matches `contains`" if least == 1 else message
            fault = Fault(fields.place(lower), message, value.start, value.last)
            yield Verdict(fault, fails=len(possible) < least)
        if most is not None and matches + len(disputed) > most:
            causes = () if matches > most else (disputed[0],)
            message = f"the array has more than {counted(most, 'item')} matching `contains`"
            message += ", for some validators" * bool(causes)
            fault = Fault(fields.place("maxContains"), message, value.start, value.last, causes)
            yield Verdict(fault, fails=not causes)

    def _members(self) -> Iterator[Verdict]:
        fields = self._fields
        properties, by_pattern = fields.mapping("properties"), fields.mapping("patternProperties")
        patterns = {source: fields.pattern(source, "patternProperties") for source in by_pattern}
        for index, key in enumerate(self._value.keys):
            if "propertyNames" in fields.keywords:
                site = fields.site.child(fields.schema["propertyNames"], "propertyNames")
                yield self._judge(site, key)
            # A pattern that was left out might match any key.
            matching = [s for s, p in patterns.items() if p is None or may_match(p, key, fields)]
            if not key.is_complete:
                if not matching:
                    yield self._unfinished_key(index, properties)
                continue
            if key.scalar in properties:
                yield self._apply(index, properties[key.scalar], "properties", key.scalar)
            elif not matching and "additionalProperties" in fields.keywords:
                keyword = "additionalProperties"
                yield self._apply(index, fields.schema[keyword], keyword)
            for source in matching:
                schema = by_pattern[source] if patterns[source] else True
                yield self._apply(index, schema, "patternProperties", source)

    def _unfinished_key(self, index: int, properties: dict[str, Any]) -> Verdict:
        fields, key, keyword = self._fields, self._value.keys[index], "additionalProperties"
        if keyword not in fields.keywords or fields.schema[keyword] is not False:
            return UNDECIDED
        unused = properties.keys() - {earlier.scalar for earlier in self._value.keys[:index]}
        if any(name.startswith(key.scalar) for name in unused):
            return UNDECIDED
        message = "no further key is allowed"
        if key.scalar:
            message = f"no further key that starts with {quote(key.scalar)} is allowed"
        return Verdict(Fault(fields.place(keyword), message, key.lead, key.last), fails=True)
