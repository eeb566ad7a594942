"""Translates lists, tuples, sets and dictionaries, and `Any` and `Json`, which may hold them."""

from transformers_cfg._errors import warn

from .context import LENGTHS, Context, Core, Document, NoValue, counts, lengths
from .languages import fault_in, quoted

ANY: Core = {"type": "any"}
_HASHABLE = ("tuple", "frozenset", "frozendict", "generator")
_SCALARS = [{"type": kind} for kind in ("str", "int", "float", "bool", "none")]
JSON_VALUE = {
    "type": "union",
    "ref": "Any",
    "choices": [*_SCALARS, {"type": "list"}, {"type": "dict", "keys_schema": {"type": "str"}}],
}


def read_any(schema: Core, at: Context) -> Document:
    """Spells out all JSON values, since pydantic limits numerals and hashes only scalars."""
    at = at._replace(config={})
    if at.is_key:
        return at.read({"type": "str"})
    return at.read(JSON_VALUE)


def _enter(schema: Core, at: Context) -> tuple[int, int | None]:
    """Checks that a container can stand here, and returns its least and greatest length."""
    kind = schema["type"]
    if at.is_key:
        raise at.no_value(f"a key in JSON is a string, and cannot be a {kind}")
    if at.is_hashed and kind not in _HASHABLE:
        raise at.no_value(f"a {kind} is not hashable. Use a tuple or a frozenset")
    if kind != "tuple":
        at.refuse_counting()
    least, most = lengths(at.take_checks(schema, *LENGTHS))
    if most is not None and least > most:
        raise at.no_value()
    return least, most


def read_list(schema: Core, at: Context) -> Document:
    bounds = counts("Items", *_enter(schema, at))
    return {
        "type": "array",
        "items": at.inside("[]").read(schema.get("items_schema", ANY)),
    } | bounds


def read_tuple(schema: Core, at: Context) -> Document:
    least, most = _enter(schema, at)
    items, rest = list(schema["items_schema"]), None
    if (index := schema.get("variadic_item_index")) is not None:
        rest = items.pop(index)
    document: Document = {"type": "array"}
    if items:
        document["prefixItems"] = [at.inside(f"[{n}]").read(item) for n, item in enumerate(items)]
    if rest and index == len(items):
        document["items"] = at.inside("[]").read(rest)
    else:
        most = len(items) if most is None else min(most, len(items))
    return document | counts("Items", max(least, len(items)), most)


def read_set(schema: Core, at: Context) -> Document:
    least, most = _enter(schema, at)
    inside, item = at.inside("[]"), schema.get("items_schema", ANY)
    try:
        items = inside._replace(is_hashed=True, is_counted=least > 1).read(item)
    except NoValue as error:
        at.translator.refuse(str(error), "Change the set to a list")
        items = inside._replace(is_hashed=False, is_counted=False).read(item)
    return {"type": "array", "items": items, "uniqueItems": True} | counts("Items", least, most)


def read_dict(schema: Core, at: Context) -> Document:
    least, most = _enter(schema, at)
    inside = at.inside(".keys()")._replace(is_key=True, is_hashed=True, is_counted=least > 1)
    try:
        keys = inside.read(schema.get("keys_schema", ANY))
    except NoValue as error:
        if least:
            raise
        warn(f"{error}. So this dict is always written empty; use a list of pairs")
        return {"type": "object", "maxProperties": 0}
    values = at.inside("[]").read(schema.get("values_schema", ANY))
    document = {"type": "object", "additionalProperties": values}
    if keys != {"type": "string"}:
        document["propertyNames"] = keys
    return document | counts("Properties", least, most)


def read_json(schema: Core, at: Context) -> Document:
    at.refuse_counting()
    content = at._replace(is_key=False, is_converted=False).read(schema.get("schema", ANY))
    document = quoted("JSON", at.translator.standalone(content))
    if fault := fault_in(document["format"]):
        at.refuse(f"the type inside Json cannot be enforced: {fault}", "Use it without Json")
        return {"type": "string"}
    return document
