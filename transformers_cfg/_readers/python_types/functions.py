"""Translates validator functions. pydantic's own are enforced or refused, one by one.

A function of the user's is taken to pass its value on, so the constraints around it still hold.
"""

import inspect
import math
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import annotated_types
import pydantic
from pydantic.types import Base64Encoder, Base64UrlEncoder

from . import addresses, binary, identifiers
from .containers import ANY
from .context import LENGTHS, Check, Context, Core, Document, NoValue, all_of
from .strings import checks_of_str

_Reader = Callable[[Any, Core, Context], Document]  # from the function and the inner schema

_PREDICATES: dict[Any, str] = {
    str.islower: "islower",
    str.isupper: "isupper",
    str.isdigit: "isdigit",
    str.isascii: "ascii_only",
    math.isfinite: "finite",
}
_NEGATED_PREDICATES: dict[Any, str] = {math.isnan: "not_nan", math.isinf: "finite"}
_EXTRA_TYPES = "pydantic_extra_types."
_SECRETS = (pydantic.SecretStr, pydantic.SecretBytes)
_ALPHABETS = {Base64Encoder: binary.STANDARD, Base64UrlEncoder: binary.URL_SAFE}
# These modules of pydantic adapt a user's function, or have functions that a user passes as one.
_USER_MODULES = (
    *("pydantic._internal._decorators", "pydantic.functional_validators"),
    *("pydantic.alias_generators", "pydantic.main", "pydantic.type_adapter"),
)


def read_function(schema: Core, at: Context) -> Document:
    function, inner = schema["function"]["function"], schema.get("schema", ANY)
    if isinstance(function, attrgetter) and inner["type"] == "enum":
        return _enum_values(function, inner, at)
    if is_users(function):
        return _read_users(schema, at)
    name = _name_of(function)
    if reader := next((_OWN[key] for key in _endings(name) if key in _OWN), None):
        return reader(function, inner, at)
    if isinstance(function, partial) and name.endswith("_validator") and "schema" in schema:
        # This is a constraint that the inner type has no key for, as on a union.
        return at.then(*(Check(*pair) for pair in function.keywords.items())).read(inner)
    at.refuse(f"pydantic's validator {name} cannot be enforced")
    return at.read(inner)


def is_users(function: Any) -> bool:
    """Tells whether a function is not one of those that pydantic's own types validate with."""
    if isinstance(function, type):
        return not issubclass(function, _SECRETS) and function.__module__ != "ipaddress"
    module = _module_of(function)
    is_public = module.startswith(_USER_MODULES) or function is pydantic.validate_email
    return is_public or not module.startswith("pydantic.")


def is_extra_type(schema: Core) -> bool:
    """Tells whether a node runs a validator of pydantic-extra-types, which the user cannot see."""
    is_function = schema["type"].startswith("function-")
    return is_function and _module_of(schema["function"]["function"]).startswith(_EXTRA_TYPES)


def _module_of(function: Any) -> str:
    return getattr(getattr(function, "func", function), "__module__", None) or ""


def _name_of(function: Any) -> str:
    if isinstance(function, type) and issubclass(function, _SECRETS):
        return "SecretStr"
    return str(getattr(function, "func", function).__qualname__).replace(".<locals>", "")


def _endings(name: str) -> Iterator[str]:
    """Yields a qualified name without more and more of its start, which varies by release."""
    parts = name.split(".")
    return (".".join(parts[start:]) for start in range(len(parts)))


def _read_users(schema: Core, at: Context) -> Document:
    if schema["type"] == "function-after":
        return _leniently(schema["schema"], at)
    declared = schema.get("json_schema_input_schema")
    declared = declared or schema.get("metadata", {}).get("pydantic_js_input_core_schema")
    if schema["type"] != "function-plain":
        if declared:  # the pending checks are for what the function makes of this input
            return at._replace(checks=(), is_hashed=False).read(declared)
        return _leniently(schema["schema"], at._replace(is_converted=True))
    # Older releases mark a `PlainValidator` only by the serializer that they give it.
    if declared or "schema" in schema.get("serialization", {}):
        return _leniently(declared or ANY, at)
    raise at.no_value("its validator does not say what it takes. Add WithJsonSchema")


def _leniently(schema: Core, at: Context) -> Document:
    """Reads the input of a user's function, which may make a hashable value of a list."""
    try:
        return at.read(schema)
    except NoValue:
        if not at.is_hashed:
            raise
    return at._replace(is_hashed=False).read(schema)


def read_chain(schema: Core, at: Context) -> Document:
    """Translates steps that each get the result of the one before."""
    first, *later = schema["steps"]
    checks: list[Check] = []
    others = []
    for step in map(at.translator.resolved, later):
        is_own_wrapper = step["type"] == "function-wrap" and not _runs_users_function(step)
        if (text := step["schema"] if is_own_wrapper else step)["type"] == "str":
            checks += checks_of_str(text, at)
        elif step["type"] == "is-instance" and step["cls"] is Hashable:
            at = at._replace(is_hashed=True)
        elif step["type"] != "function-plain" or not _runs_users_function(step):
            others.append(step)
    at = at.then(*checks)
    documents = [at.read(first)]
    for document in map(at.read, others):
        if at.translator.may_overlap(documents[0], document):
            documents.append(document)
        elif not any(map(_runs_users_function, schema["steps"])):
            at.refuse("a later step of this chain converts the value", "Use its last type alone")
    return all_of(documents)


def _runs_users_function(schema: Core) -> bool:
    return schema["type"].startswith("function-") and is_users(schema["function"]["function"])


def _passing(function: Any, inner: Core, at: Context) -> Document:
    return at.read(inner)


def _enum_values(function: Any, inner: Core, at: Context) -> Document:
    return at.then(Check("use_enum_values")).read(inner)


def _bytes_pattern(function: Any, inner: Core, at: Context) -> Document:
    raise at.no_value("pydantic reads no pattern of bytes from JSON. Use Pattern[str]")


def _url(function: Any, inner: Core, at: Context) -> Document:
    if at.is_hashed and pydantic.AnyUrl.__hash__ is None:
        raise at.no_value("this release of pydantic cannot hash a URL. Upgrade it")
    return (at if hasattr(pydantic.AnyUrl, "__len__") else at.keeping()).read(inner)


def _name_email(function: Any, inner: Core, at: Context) -> Document:
    if at.is_hashed and pydantic.NameEmail.__hash__ is None:
        raise at.no_value("NameEmail is not hashable. Use EmailStr")
    return addresses.read_name_email(inner, at)


def _encoded(function: Any, inner: Core, at: Context) -> Document:
    if alphabet := _ALPHABETS.get(function.__self__.encoder):
        return binary.read_encoded(inner, at, alphabet)
    return at.keeping().read(inner)  # the encoder is the user's


def _predicate(function: Any, inner: Core, at: Context) -> Document:
    """Reads a `Predicate` or a `Not` of annotated_types."""
    annotation = inspect.getclosurevars(function).nonlocals["annotation"]
    test = annotation if isinstance(annotation, annotated_types.Not) else annotation.func
    if isinstance(test, annotated_types.Not):
        check = Check(_NEGATED_PREDICATES.get(test.func, "predicate"), lambda v: not test.func(v))
    else:
        check = Check(_PREDICATES.get(test, "predicate"), test)
    return at.then(check).read(inner)


def _pipeline_step(function: Any, inner: Core, at: Context) -> Document:
    test = inspect.getclosurevars(function).nonlocals["func"]
    name = getattr(test, "__name__", "").removeprefix("check_")
    if is_users(test) or name not in ("gt", "ge", "lt", "le", "multiple_of", "len"):
        return at.then(Check("predicate", test)).read(inner)
    limits = inspect.getclosurevars(test).nonlocals.items()
    named = ((key.replace("_len", "_length"), value) for key, value in limits)
    return at.then(*(Check(key, value) for key, value in named if value is not None)).read(inner)


def _refusing(reason: str, fix: str) -> _Reader:
    def read(function: Any, inner: Core, at: Context) -> Document:
        at.refuse(reason, fix)
        return at.read({"type": "str"} if inner is ANY else inner)

    return read


def _ip(versions: str, kind: str) -> _Reader:
    def read(function: Any, inner: Core, at: Context) -> Document:
        text = addresses.read_ip(at, versions, kind)
        return text if inner is ANY else all_of([text, at._replace(checks=()).read(inner)])

    return read


_ON_DISK = _refusing("a grammar cannot know which paths exist", "Use Path")

# By the end of their qualified names.
_OWN: dict[str, _Reader] = {
    "wrap_val": _url,
    "EmailStr._validate": lambda _, inner, at: addresses.read_email(inner, at),
    "NameEmail._validate": _name_email,
    "ByteSize._validate": lambda method, _, at: identifiers.read_byte_size(method.__self__, at),
    "PaymentCardNumber.validate": lambda _, inner, at: identifiers.read_card_number(inner, at),
    "path_validator": lambda _, inner, at: identifiers.read_path(inner, at),
    "validate_str_is_valid_iana_tz": lambda _, __, at: identifiers.read_time_zone(at),
    "fraction_validator": lambda _, __, at: at.read({"type": "fraction"}),
    "forbid_inf_nan_check": lambda _, inner, at: at.then(Check("finite")).read(inner),
    "SecretStr": lambda _, inner, at: at.keeping(*LENGTHS).read(inner),
    "Secret.__get_pydantic_core_schema__.<lambda>": lambda _, inner, at: at.keeping().read(inner),
    "EncodedBytes.decode": _encoded,
    "EncodedStr.decode_str": _encoded,
    "apply_known_metadata.val_func": _predicate,
    "_check_func.handler": _pipeline_step,
    "_literal_schema.<lambda>": _enum_values,
    "pattern_bytes_validator": _bytes_pattern,
    "deque_validator": _passing,
    "defaultdict_validator": _passing,
    "import_string": _refusing("a grammar cannot know what can be imported", "Use a Literal"),
}
for _kind in ("file", "directory", "new", "socket"):
    _OWN[f"PathType.validate_{_kind}"] = _ON_DISK
for _kind in ("either", "str"):
    _OWN[f"pattern_{_kind}_validator"] = lambda _, __, at: identifiers.read_regex(at)
for _kind in ("address", "interface", "network"):
    _OWN[f"IPvAny{_kind.title()}._validate"] = _ip("46", _kind)
    for _version in "46":
        _OWN[f"ip_v{_version}_{_kind}_validator"] = _ip(_version, _kind)
        _OWN[f"IPv{_version}{_kind.title()}"] = _ip(_version, _kind)
