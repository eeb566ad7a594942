"""Translates the types that have fields: models, dataclasses, typed dicts and signatures."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from .aliases import Field, layouts, object_of, paths_of
from .containers import ANY
from .context import (
    LENGTHS,
    UNNAMED,
    Context,
    Core,
    Document,
    NoValue,
    Skipped,
    any_of,
    counts,
    lengths,
)


def read_class(schema: Core, at: Context) -> Document:
    """Translates a model or a dataclass, which has its own configuration."""
    cls = schema["cls"]
    at = _named(at.keeping(), cls)._replace(config=schema.get("config", {}))
    if at.is_hashed and cls.__hash__ is None:
        raise at.no_value(f"{cls.__name__} is not hashable. Give it frozen=True")
    if at.is_hashed and not _hashes_fields(cls):
        at = at._replace(is_hashed=False)
    return at.read(schema["schema"])


def _named(at: Context, owner: Any) -> Context:
    is_outermost = owner is not None and at.path.startswith(UNNAMED)
    return at._replace(path=getattr(owner, "__name__", UNNAMED)) if is_outermost else at


def _hashes_fields(cls: type) -> bool:
    """Tells whether the hash of a class was generated from its fields, and is not the user's."""
    code = getattr(cls.__hash__, "__code__", None)
    is_generated = dataclasses.is_dataclass(cls) and code and code.co_filename.startswith("<")
    return bool(is_generated) or getattr(cls.__hash__, "__module__", "").startswith("pydantic.")


def read_typed_dict(schema: Core, at: Context) -> Document:
    if at.is_hashed:
        raise at.no_value("a TypedDict is not hashable. Use a frozen model")
    at = _named(at, schema.get("cls"))._replace(config=schema.get("config", at.config))
    total = schema.get("total", at.config.get("typed_dict_total", True))
    fields = {name: {"required": total, **each} for name, each in schema["fields"].items()}
    checks = at.keeping(*LENGTHS).checks
    document = read_fields({**schema, "fields": fields}, at._replace(checks=()))
    if not checks:
        return document
    # Defaults add to the length, and keys that are ignored do not count.
    if any(each["schema"]["type"] == "default" for each in fields.values()):
        at.keeping()
    closed = {"additionalProperties": False} if "properties" in document else {}
    return closed | document | counts("Properties", *lengths(checks))


def read_fields(schema: Core, at: Context) -> Document:
    fields = schema["fields"]
    if not isinstance(fields, Mapping):
        fields = {each["name"]: each for each in fields}
    extra = schema.get("extra_behavior") or at.config.get("extra_fields_behavior")
    if extra == "forbid":
        fields = {name: each for name, each in fields.items() if each.get("init", True)}
    others: Document | bool | None = False if extra == "forbid" or at.is_counted else None
    if extra == "allow" and not at.is_counted:
        others = at.inside("[]")._replace(is_hashed=False).read(schema.get("extras_schema", ANY))
    document = _object(fields, others, at)
    if others and (keys := schema.get("extras_keys_schema")):
        names = at.inside(".keys()")._replace(is_key=True).read(keys)
        for option in document.get("anyOf", [document]):
            option["propertyNames"] = {"anyOf": [{"enum": list(option["properties"])}, names]}
    return document


def _object(members: Mapping[str, Core], others: Document | bool | None, at: Context) -> Document:
    """Returns an object of these fields. `others` is the schema for any further keys."""
    if at.is_key:
        raise at.no_value("a key in JSON is a string, and cannot be an object")
    fields = list(_fields(members, at.keeping()))
    filler = partial(at.inside("[]")._replace(is_hashed=False).read, ANY)
    options = [object_of(fields, layout, filler) for layout in layouts(fields)]
    for option in options:
        if others is not None:
            option["additionalProperties"] = others
    return any_of(options[:1] if at.is_counted else options)


def _fields(members: Mapping[str, Core], at: Context) -> Iterator[Field]:
    for name, member in members.items():
        inside, schema = at.inside(f".{name}"), member["schema"]
        is_ignored = not member.get("init", True)
        is_required = member.get("required", True) and schema["type"] != "default"
        is_required = not is_ignored and (is_required or _must_be_given(schema, inside))
        if at.is_tagged and schema.get("schema", {}).get("type") == "literal":
            is_required = True  # the user's function is likely to look for this tag
        value: Any
        try:
            value = _read_member(member, inside)
        except Skipped:
            # A function of the user's that gets the object first may add the field.
            is_required &= not at.is_converted
            value = is_required and _read_member(member, inside._replace(ignores_skip=True))
        except NoValue:
            if is_required:
                raise
            value = False
        if is_ignored and at.is_counted:
            value = False
        paths = paths_of(name, member.get("validation_alias", member.get("alias")), at)
        yield Field(name, paths, value, is_required, member.get("serialization_alias", name))


def _read_member(member: Core, at: Context) -> Document:
    return at.translator.with_hints(member, at, partial(at.read, member["schema"]))


def _must_be_given(schema: Core, at: Context) -> bool:
    """Tells whether pydantic would fail on a field's default, or confuse it with a given value."""
    if schema["type"] != "default" or not {"default", "default_factory"} & schema.keys():
        return schema["type"] == "default" or at.is_counted
    is_validated = at.setting(schema, "validate_default")
    if at.is_counted or not (is_validated or at.is_hashed):
        return at.is_counted
    try:
        default = at.translator.validator(schema, at).get_default_value()
        if at.is_hashed:
            hash(default and default.value)
    except Exception:  # the user's factories and validators can raise anything
        return True
    return False


def read_call(schema: Core, at: Context) -> Document:
    """Translates the arguments of a function, or in older releases the items of a `NamedTuple`."""
    function, arguments = schema["function"], schema["arguments_schema"]
    at = _named(at, function)
    if isinstance(function, type) and issubclass(function, tuple):
        return _positional(arguments["arguments_schema"], None, at)
    return at.read(arguments)


def read_named_tuple(schema: Core, at: Context) -> Document:
    return _positional(schema["fields"], None, _named(at, schema["cls"]))


def read_arguments(schema: Core, at: Context) -> Document:
    parameters = schema["arguments_schema"]
    modes = {each.get("mode") for each in parameters}
    if "positional_only" in modes or "var_args_schema" in schema:
        if any(p.get("mode") == "keyword_only" and not _has_default(p) for p in parameters):
            raise at.no_value("JSON cannot give arguments both by position and by name")
        given = [each for each in parameters if each.get("mode") != "keyword_only"]
        return _positional(given, schema.get("var_args_schema"), at)
    settings = ("validate_by_name", "validate_by_alias", "populate_by_name")
    at = at._replace(config={**at.config, **{k: schema[k] for k in settings if k in schema}})
    members = {each["name"]: each for each in parameters}
    others = schema.get("var_kwargs_schema")
    if others and schema.get("var_kwargs_mode") == "unpacked-typed-dict":
        return _object(members | at.translator.resolved(others)["fields"], False, at)
    return _object(members, at.inside("[]").read(others) if others else False, at)


def _has_default(parameter: Core) -> bool:
    return bool(parameter["schema"]["type"] == "default")


def _positional(parameters: list[Core], rest: Core | None, at: Context) -> Document:
    if at.is_key:
        raise at.no_value("a key in JSON is a string, and cannot be a tuple")
    at.keeping()
    items, least = [], 0
    for number, parameter in enumerate(parameters, 1):
        inside, schema = at.inside(f".{parameter['name']}"), parameter["schema"]
        items.append(_read_member(parameter, inside._replace(ignores_skip=True)))
        if not _has_default(parameter) or _must_be_given(schema, inside):
            least = number
    document: Document = {"type": "array", "prefixItems": items}
    if rest:
        document["items"] = at.inside("[]").read(rest)
    return document | counts("Items", least, None if rest else len(items))
