"""Translates URLs, email addresses and IP addresses, in their usual forms."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pydantic import validate_email

from transformers_cfg._expression.nodes import (
    Choice,
    Difference,
    Expression,
    Intersection,
    Sequence,
)

from ..json_schema.text.extensions import Language
from ..json_schema.text.formats import ATOM, FORMATS, HEX, OCTET
from .context import LENGTHS, Check, Context, Core, Document, counts, lengths
from .languages import regex, string_of

_IPV4, _IPV6 = FORMATS["ipv4"], FORMATS["ipv6"]
_URL_SETTINGS = ("allowed_schemes", "host_required", "preserve_empty_path")
_URL_DEFAULTS = ("default_host", "default_port", "default_path")
_SPECIAL_SCHEMES = ("http", "https", "ws", "wss", "ftp", "file")  # of the WHATWG standard
_PORT = r"[1-5]?\d{1,4}|6(?:[0-4]\d{3}|5(?:[0-4]\d\d|5(?:[0-2]\d|3[0-5])))"
_PLAIN = r"A-Za-z0-9_~!$&()*+;=%\-"  # what no part of a URL escapes or splits at


class _Form(NamedTuple):
    """The kinds of URL that a type takes."""

    needs_host: bool
    may_be_file: bool
    has_several_hosts: bool
    is_normal: bool  # only those that pydantic leaves as they are


def read_url(schema: Core, at: Context) -> Document:
    checks = at.take_checks(schema, *LENGTHS, *_URL_SETTINGS, *_URL_DEFAULTS)
    # A later check sees the URL after pydantic has normalized it.
    is_normal = at.is_counted or any(not check.is_native for check in checks)
    has_defaults = any(schema.get(name) for name in _URL_DEFAULTS)
    if is_normal and has_defaults:
        at.refuse("this URL gets default parts, so its length and identity are not known")
    schemes = tuple(schema.get("allowed_schemes") or ())
    is_multi_host = schema["type"] == "multi-host-url"
    is_remote = is_normal or is_multi_host or has_defaults
    form = _Form(
        is_remote or bool(schema.get("host_required")), not is_remote, is_multi_host, is_normal
    )
    return string_of("URL", _urls, schemes, form) | counts("Length", *lengths(checks))


def _urls(schemes: tuple[str, ...], form: _Form) -> Expression:
    needs_host, may_be_file, has_several, is_normal = form
    # A last label that is a number makes the host an IP address, and xn-- starts Punycode.
    letter = "a-z" if is_normal else "A-Za-z"
    start, rest = "(?![Xx][Nn]--)", f"(?:-*[{letter}0-9_])*"
    domain = rf"(?:{start}[{letter}0-9_]{rest}\.)*{start}[{letter}]{rest}\.?"
    if is_normal:
        authority = f"(?:{domain}|{_IPV4})"
        segment = f"(?:\\.*[{_PLAIN.replace('%', '')},:@][{_PLAIN},:@.]*)?"
        path = f"(?:/{segment})+"
        suffix = rf"(?:\?[{_PLAIN},:@./?]*)?(?:#[{_PLAIN},:@./?]*)?"
    else:
        user = f"(?:[{_PLAIN}.]+(?::[{_PLAIN}.]*)?@|:[{_PLAIN}.]+@)?"
        host = rf"{user}(?:{domain}|{_IPV4}|\[{_IPV6}\])(?::(?:{_PORT}))?"
        authority = f"{host}(?:,{host})*" if has_several else host
        path = rf"(?:/[{_PLAIN},:@./'\[\]]*)?"
        suffix = rf"(?:[?#][{_PLAIN},:@./'\[\]?#{{}}|^]*)?"

    def named(excluded: tuple[str, ...]) -> Expression:
        if not schemes:
            return Difference(regex("[a-z][a-z0-9+.-]*"), regex("|".join(excluded)))
        return regex("|".join(re.escape(name) for name in schemes if name not in excluded) or "[]")

    starts: list[Expression] = [Sequence((named(("file",)), regex(f"://{authority}{path}")))]
    if not needs_host:
        local = f"://(?=/){path}|:(?:[{_PLAIN}][{_PLAIN},:@./]*)?"
        starts.append(Sequence((named(_SPECIAL_SCHEMES), regex(local))))
    if "file" in (schemes or ["file"]) and may_be_file:
        if not needs_host:
            starts.append(regex(f"file://(?:{domain})?(?=/){path}"))
        else:  # localhost counts as no host, and a drive letter drops the host
            starts.append(regex(r"file://[a-z]+(?:\.[a-z]+)+(?:/[A-Za-z0-9_][\w.-]*)+"))
    return Sequence((Choice(tuple(starts)), regex(suffix)))


_MAX_EMAIL = 254
_MAX_LATIN_EMAIL = 64  # with this many characters, it is short enough in UTF-8 and in Punycode
_EMAIL_LABEL = r"(?=[^.]{1,63}\.)[A-Za-z0-9](?:-?[A-Za-z0-9])*"  # without --, so no Punycode
_SMALL_LATIN = r"\xe0-\xf6\xf8-\xff"
_LATIN = rf"\xc0-\xd6\xd8-\xdf{_SMALL_LATIN}\u0100-\u017f"
_RESERVED = "(?i:arpa|invalid|local|localhost|onion|test)"
# Latin, Greek, Cyrillic, Hebrew, Arabic, kana, Han and Hangul.
_NAME_LETTER = (
    rf"A-Za-z0-9_!#$%&'*+/=?^`{{|}}~{_LATIN}\u0180-\u024f\u038e-\u03a1\u03a3-\u03ce\u0400-\u0481"
    r"\u05d0-\u05ea\u0620-\u064a\u3041-\u3096\u30a1-\u30fa\u30fc\u4e00-\u9fa5\uac00-\ud7a3\-"
)


def read_email(inner: Core, at: Context) -> Document:
    # pydantic puts the domain, and a few well-known names, in lower case.
    lowering = [Check("to_lower")] * (at.is_counted or bool(at.checks))
    shape = Check("format", Language("email", _emails)), Check("max_length", _MAX_EMAIL)
    return at.then(*shape, *lowering).read(inner)


def read_name_email(inner: Core, at: Context) -> Document:
    at.refuse_counting()
    shape = Check("format", Language("name and email", _named_emails))
    return at.keeping().then(shape, Check("max_length", _MAX_EMAIL)).read(inner)


def _emails() -> Expression:
    local = regex(rf"(?=.{{1,64}}$){ATOM}(?:\.{ATOM})*")
    top_level = Difference(regex("[A-Za-z]{2,63}"), regex(_RESERVED))
    in_ascii = Sequence((local, regex(rf"@(?:{_EMAIL_LABEL}\.)+"), top_level))
    atom, letter = f"[A-Za-z0-9_'+{_LATIN}-]+", f"[a-z0-9{_SMALL_LATIN}]"
    label = rf"(?=[^.]{{1,20}}\.){letter}(?:-?{letter})*"
    in_latin = Sequence((regex(rf"{atom}(?:\.{atom})*@(?:{label}\.){{1,2}}"), top_level))
    return Choice((in_ascii, Intersection(in_latin, regex(f".{{1,{_MAX_LATIN_EMAIL}}}"))))


def _named_emails() -> Expression:
    try:
        dot = "." * bool(validate_email("a.b <c@example.com>"))
    except ValueError:  # older releases of pydantic want such a name in quotes
        dot = ""
    word = f"[{_NAME_LETTER}{dot}]+"
    name = regex(f'(?:{word}(?: {word})*|"[{_NAME_LETTER}., @]+") <')
    address = _emails()
    return Choice((address, Sequence((name, address, regex(">")))))


def read_ip(at: Context, versions: str, kind: str) -> Document:
    """Translates an address, an interface or a network, for IP of version "4", "6" or "46"."""
    at.keeping()
    if kind != "address" or "6" in versions:
        at.refuse_counting()
    return string_of(f"IP {kind}", regex, "|".join(_ip(version, kind) for version in versions))


@cache
def _ip(version: str, kind: str) -> str:
    address, bits = (_IPV4, 32) if version == "4" else (_IPV6, 128)
    if kind == "address":
        return address
    if kind == "interface":
        return f"{address}(?:/{_among(range(bits + 1))})?"
    networks = _ipv4_networks() if version == "4" else _ipv6_networks()
    return "|".join([f"{address}(?:/{bits})?", *networks])


def _among(numbers: range, notation: str = "d") -> str:
    return f"(?:{'|'.join(format(number, notation) for number in numbers)})"


def _ipv4_networks() -> Iterator[str]:
    """Yields patterns for the networks, whose bits after the prefix are all zero."""
    for whole in range(4):
        zeros = r"\.0" * (3 - whole)
        ends = (f"{_among(range(0, 256, 256 >> n))}{zeros}/{8 * whole + n}" for n in range(8))
        yield rf"(?:{OCTET}\.){{{whole}}}(?:{'|'.join(ends)})"


def _ipv6_networks() -> Iterator[str]:
    """Yields the same for IPv6, with any :: at the end."""
    yield f"::/{_among(range(129))}"
    for groups in range(1, 9):
        zeros = f"(?:(?::0){{{8 - groups}}}{'|::' * (groups < 8)})"
        ends = [f"{HEX}{{1,4}}{zeros}/{_among(range(16 * groups, 129))}"]
        for free in range(1, 16):
            digits, bits = divmod(free, 4)
            last = f"(?i:{_among(range(0, 16, 2**bits), 'x')})"
            ends.append(f"{HEX}{{0,{3 - digits}}}{last}0{{{digits}}}{zeros}/{16 * groups - free}")
        yield f"(?:{HEX}{{1,4}}:){{{groups - 1}}}(?:{'|'.join(ends)})"
