"""The formats that we assert, as patterns that follow their RFCs."""

from functools import cache

from transformers_cfg._work_meter import LOOP, unlimited_meter

from .patterns import Pattern

HEX = "[0-9A-Fa-f]"

# RFC 3339. There is no year 0, and a leap second is written in UTC.
_YEAR = r"(?:[1-9]\d{3}|0(?:[1-9]\d\d|0(?:[1-9]\d|0[1-9])))"
_BY_FOUR = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = (
    r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])"
    "|(?:0[13-9]|1[0-2])-(?:29|30)"
    "|(?:0[13578]|1[02])-31)"
)
_DATE = rf"(?:{_YEAR}-{_DAY}|(?:\d\d{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
MINUTE = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{MINUTE}:[0-5]\d(?:\.\d+)?(?:[Zz]|[+-]{MINUTE})"
_LEAP_SECOND = r"23:59:60(?:\.\d+)?(?:[Zz]|[+-]00:00)"
_HOURS = r"T(?:\d+H(?:\d+M(?:\d+S)?)?|\d+M(?:\d+S)?|\d+S)"
_DURATION = rf"P(?:(?:\d+Y(?:\d+M(?:\d+D)?)?|\d+M(?:\d+D)?|\d+D)(?:{_HOURS})?|{_HOURS}|\d+W)"

# RFC 3986, section 3.2.2.
OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{OCTET}(?:\.{OCTET}){{3}}"
_GROUP = f"{HEX}{{1,4}}"


def _ipv6() -> str:
    def up_to(groups: int) -> str:
        return f"(?:{_GROUP}(?::{_GROUP}){{0,{groups - 1}}})?" if groups else ""

    heads = [f"{up_to(5 - after)}::(?:{_GROUP}:){{{after}}}" for after in range(6)]
    long = f"(?:(?:{_GROUP}:){{6}}|{'|'.join(heads)})(?:{_GROUP}:{_GROUP}|{_IPV4})"
    return f"(?:{long}|{up_to(6)}::{_GROUP}|{up_to(7)}::)"


_IPV6 = _ipv6()

# RFC 1123. Whether a Punycode label is sound is not a regular question, so there are none.
_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_DOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_HOSTNAME = rf"(?=.{{1,253}}$)(?!(?:.*\.)?[Xx][Nn]--){_DOMAIN}"
# RFC 5891, section 4.2.3.1, reserves every label with hyphens in those two places.
_IDN_HOSTNAME = rf"(?=.{{1,253}}$)(?!(?:.*\.)?[^.][^.]--){_DOMAIN}"

# RFC 5321, section 4.1.2.
ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_EMAIL = (
    rf'(?:{ATOM}(?:\.{ATOM})*|"(?:[ !#-\[\]-~]|\\[ -~])+")'
    rf"@(?:{_DOMAIN}|\[(?:{_IPV4}|IPv6:{_IPV6})\])"
)

# RFC 3987's characters beyond ASCII.
_PLANES = "".join(rf"\u{{{plane:X}0000}}-\u{{{plane:X}FFFD}}" for plane in range(1, 14))
_UNICODE = rf"\xA0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF{_PLANES}\u{{E1000}}-\u{{EFFFD}}"
_PRIVATE = r"\uE000-\uF8FF\u{F0000}-\u{FFFFD}\u{100000}-\u{10FFFD}"


def _uri(letters: str = "", *, relative: bool = False) -> str:
    """RFC 3986, appendix A."""

    def character(more: str) -> str:
        return f"(?:[A-Za-z0-9{letters}._~!$&'()*+,;={more}-]|%{HEX}{HEX})"

    future = rf"[Vv]{HEX}+\.[A-Za-z0-9._~!$&'()*+,;=:-]+"
    host = rf"(?:\[(?:{_IPV6}|{future})\]|{character('')}*)"
    path, fragment = character(":@/") + "*", character(":@/?") + "*"
    remote = rf"//(?:{character(':')}*@)?{host}(?::\d*)?(?:/{path})?"
    scheme, local = "[A-Za-z][A-Za-z0-9+.-]*:", f"(?:{character(':@')}{path})?"
    start = f"{scheme}(?:{remote}|/?{local})"
    if relative:
        start = f"(?:{scheme})?(?:{remote}|/{local})|{scheme}{local}|{character('@')}+(?:/{path})?|"
    query = character(":@/?" + (_PRIVATE if letters else "")) + "*"
    return rf"(?:{start})(?:\?{query})?(?:#{fragment})?"


# RFC 6570 and RFC 6901.
_NAME = f"(?:[A-Za-z0-9_]|%{HEX}{HEX})+"
_VARIABLE = rf"{_NAME}(?:\.{_NAME})*(?::[1-9]\d{{0,3}}|\*)?"
_EXPANSION = rf"\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}}"
_TEMPLATE = rf"(?:[!#$&-;=?-\[\]_a-z~{_UNICODE}{_PRIVATE}]|%{HEX}{HEX}|{_EXPANSION})*"
_POINTER = "(?:/(?:[^~/]|~[01])*)*"


def _regex() -> str:
    """Returns a pattern for common regular expressions, up to three groups deep."""
    escape = r"\\[dDsSwWfnrtv^$\\.*+?()[\]{}|/]"
    members = rf"(?:[^\\[\]^-]|{escape}|\\-|a-[f-z]|A-[F-Z]|[01]-[1-9])"
    atom = rf"[^\\^$*+?()[\]{{}}|]|{escape}|\[\^?(?:-|-?{members}+-?)\]"
    count = r"(?:(?:[*+?]|\{\d{1,3},?\}|\{[01],[1-9]\d{0,2}\}|\{\d,[1-9]\d{1,2}\})\??)?"
    group = ""
    for _ in range(4):
        pattern = rf"(?:[$^|]|\\b|(?:{atom}{group}){count})*"
        group = rf"|\((?:\?:)?{pattern}\)"
    return pattern


FORMATS = {
    "date": _DATE,
    "time": f"{_TIME}|{_LEAP_SECOND}",
    "date-time": f"{_DATE}[Tt]{_TIME}|{_YEAR}-(?:06-30|12-31)[Tt]{_LEAP_SECOND}",
    "duration": _DURATION,
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "hostname": _HOSTNAME,
    "idn-hostname": _IDN_HOSTNAME,
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "uri": _uri(),
    "uri-reference": _uri(relative=True),
    "iri": _uri(_UNICODE),
    "iri-reference": _uri(_UNICODE, relative=True),
    "uri-template": _TEMPLATE,
    "uuid": f"{HEX}{{8}}(?:-{HEX}{{4}}){{3}}-{HEX}{{12}}",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9]\d*)(?:#|{_POINTER})",
    "regex": _regex(),
}


@cache
def read_format(name: str) -> tuple[Pattern, float]:
    """Returns the pattern of a format, and the work of compiling it into one more grammar."""
    pattern = Pattern(f"^(?:{FORMATS[name]})$", unlimited_meter(), is_format=True)
    return pattern, pattern.size * LOOP
