"""All of pydantic's own scalar types and constraints, each with values that it must take."""

import base64
import enum
import ipaddress
import re
import uuid
import zoneinfo
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import annotated_types as at
import pydantic as p
import pytest
from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, WrapValidator
from type_oracle import check_both_ways

from transformers_cfg import Grammar

SAME = AfterValidator(lambda value: value)
UTC, INDIA = timezone.utc, timezone(timedelta(hours=5, minutes=30))
NOON = datetime(2030, 6, 15, 12)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
IS_RECENT = tuple(map(int, p.VERSION.split(".")[:2])) >= (2, 14)


def with_(base, *before, **constraints):
    return Annotated[(base, *before, Field(**constraints))]


def configured(described, **config):
    return TypeAdapter(described, config=config)


def encoded(data, encode=base64.b64encode):
    return encode(data).decode()


class Level(enum.IntEnum):
    LOW, HIGH = 1, 2


class Mixed(enum.Enum):
    ONE, TEXT, HALF, PAIR = 1, "a", 0.5, (1, 2)


class Access(enum.Flag):
    READ, WRITE, ADMIN = 1, 2, 4096


NUMBERS = [
    (int, 0, -5, 10**700),
    (p.StrictInt, 3),
    (p.PositiveInt, 1),
    (p.NonPositiveInt, 0, -(10**30)),
    (p.conint(gt=-20, lt=100, multiple_of=7), -14, 98),
    (float, 0.0, -1.5, 1e22, 1e-7),
    (p.StrictFloat, 2.0),
    (p.FiniteFloat, 1.7976931348623157e308, -2.5),
    (configured(float, allow_inf_nan=False), 1e300),
    (p.PositiveFloat, 1e-300, 0.1),
    (p.NegativeFloat, -0.1),
    (p.confloat(gt=0.1, lt=0.3), 0.10000000000000002, 0.29999999999999993),
    (p.confloat(gt=2**53, lt=2**53 + 9), 2.0**53 + 2),
    (p.confloat(lt=float("inf")), 1e308),
    (p.confloat(multiple_of=0.01), 19.99, 1234567.89, 5e9 + 0.25),
    (p.confloat(multiple_of=0.1, ge=-1, le=1), 0.3),
    (p.confloat(multiple_of=0.25), -0.75, 123456789012.25),
    (p.confloat(multiple_of=3), 9.0),
    (p.confloat(multiple_of=1e-10, ge=0), 0.5),
    (p.confloat(multiple_of=0.1, ge=1e7), 1e12 + 0.5),
    (p.condecimal(ge=0, decimal_places=8, max_digits=12), "1E-8", "0E-8", "1.5E+3"),
    (with_(timedelta | int, gt=0), 1),
    (with_(float | timedelta, gt=timedelta(0)), HOUR),
    (with_(int | Decimal | date, ge=date(2030, 1, 1)), date(2030, 1, 1)),
    (with_(Mixed | str, min_length=1), "b"),
    (with_(date | datetime, ge=date(2030, 1, 1)), date(2030, 1, 1)),
    (configured(with_(Mixed, gt=0), use_enum_values=True),),
    (configured(Literal[Level.LOW, "a"], use_enum_values=True), "a"),
    (configured(p.ByteSize, str_max_length=2), 1),
    (with_(int | float, ge=1), 1, 1.5),
    (with_(int | float, multiple_of=0.5), 3, 1.5),
    (with_(int | str | None, gt=0), 1, None),
    (with_(int | None, SAME, gt=0), 1),
    (with_(int, SAME, ge=1, lt=9.5), 1, 9),
    (with_(float, SAME, allow_inf_nan=False), 1e308),
    (with_(float, SAME, le=Decimal("0.1")), 0.09999999999999999),
    (with_(p.PositiveInt, BeforeValidator(lambda value: value), lt=5), 4),
    (with_(int, WrapValidator(lambda value, handler: handler(value)), lt=5), 4),
    (with_(Any, ge=2), 2, 2.5),
    (with_(bool, ge=1), True),
    (at.IsFinite[float], 1e308),
    (at.IsNotNan[float], 1.5),
    (at.IsNotInfinite[float], 1.5),
    (complex, 1 + 2j, -2.5e-7j, 3 + 0j),
    (configured(complex, strict=True), 1j),
    (p.ByteSize, 1024, "1.5 MiB"),
    (with_(p.ByteSize, le=1000), 1000),
    (Decimal, "19.999", "-0.5", "1E+3", "1E-9"),
    (p.condecimal(decimal_places=2), "19.99", "5", "-1.500"),
    (p.condecimal(decimal_places=0), "12"),
    (p.condecimal(max_digits=5, decimal_places=2), "999.99", "-0.01", "0"),
    (p.condecimal(max_digits=2, decimal_places=2), "0.99", "0.00"),
    (p.condecimal(max_digits=3), "999", "9.99", "0.001"),
    (p.condecimal(max_digits=30, decimal_places=18), "123456789012.123456789012345678"),
    (p.condecimal(gt=0, le=Decimal("99.5")), "99.5", "1E-9"),
    (p.condecimal(ge=0.1, lt=Decimal("0.10000000000000000001")), "0.1"),
    (p.condecimal(gt=0, max_digits=8, decimal_places=2), "0.01"),
    (p.condecimal(multiple_of=Decimal("0.05")), "1.15", "-100"),
    (p.condecimal(multiple_of=7, decimal_places=1), "14"),
    (p.condecimal(allow_inf_nan=True), "1.5"),
    (with_(Decimal, SAME, ge=0.1, decimal_places=1, max_digits=3), "0.2"),
    (Fraction, Fraction(-1, 3), 2),
    (with_(Fraction, gt=0, le=1), Fraction(1, 3), 1),
]

STRINGS = [
    (str, "", 'Zoë "😀"\n'),
    (p.constr(min_length=2, max_length=3), "😀😀😀"),
    (p.constr(strip_whitespace=True, min_length=2), "a b"),
    (p.constr(strip_whitespace=True, pattern="^.a"), "ba"),
    (p.constr(to_upper=True, pattern="^[a-cA-C]+$"), "abc"),
    (configured(str, str_max_length=2, str_min_length=1, str_strip_whitespace=True), "ab"),
    (with_(p.constr(to_upper=True), SAME, max_length=2), "ab"),
    (with_(p.constr(to_lower=True), SAME, pattern="^[a-cA-Z]+$"), "abc"),
    (with_(str, SAME, min_length=2, pattern="^a"), "ab"),
    (with_(str | list[int], max_length=1), "a", [1]),
    (at.LowerCase[str], "é1"),
    (at.UpperCase[str], "A B"),
    (at.IsDigit[str], "12"),
    (at.IsAscii[str], "a"),
    (p.SecretStr, "a"),
    (with_(p.SecretStr, min_length=3), "abc"),
    (p.SecretBytes, b"a"),
    (p.Secret[p.PositiveInt],),
    (bytes, b"abc"),
    (p.conbytes(min_length=3, max_length=4), "Zoë".encode()),
    (p.conbytes(min_length=3), "aé".encode()),
    (p.conbytes(max_length=100), b"a" * 100),
    (
        configured(p.conbytes(max_length=4), val_json_bytes="base64", ser_json_bytes="base64"),
        b"\xff",
    ),
    (configured(p.conbytes(min_length=1), val_json_bytes="hex", ser_json_bytes="hex"), b"\xff"),
    (p.Base64Bytes, encoded(b"\xff\xfe")),
    (with_(p.Base64Bytes, min_length=2, max_length=4), encoded(b"abcd")),
    (p.Base64UrlBytes, encoded(b"\xff\xfe", base64.urlsafe_b64encode)),
    (p.Base64Str, *(encoded(text.encode()) for text in ("Zoë 😀", "é", "", "ab€"))),
    (with_(p.Base64UrlStr, min_length=2), encoded(b"ab")),
    (configured(p.Base64Str, str_to_lower=True), encoded(b"i\xc6\x9a")),
    (uuid.UUID, uuid.UUID(int=7)),
    *((getattr(p, f"UUID{n}"), uuid.UUID(int=7, version=n)) for n in (1, 3, 4, 5)),
    (Path, "/tmp/a b"),
    (PurePosixPath, "a"),
    (re.Pattern, r"^[a-z]+\d{2}$"),
    (zoneinfo.ZoneInfo, "Europe/Paris"),
    (p.types.PaymentCardNumber, "4242424242424242", "378282246310005"),
    (Level, Level.LOW),
    (with_(Level, gt=1), Level.HIGH),
    (Mixed, Mixed.ONE, Mixed.TEXT, Mixed.HALF),
    (Access, Access.READ | Access.WRITE, Access.READ | Access.ADMIN),
    (Literal["a", 1, True, None, Level.HIGH, b"b", Mixed.HALF], "a", 1, True, None, Level.HIGH),
    (with_(Literal["a", "bb"], min_length=2), "bb"),
    (Annotated[Literal[1, 2], at.Predicate(lambda n: n % 2)], 1),
]

PATTERNS = [
    (r"^\w+$", "Zoë"),
    (r"^\d\s\W$", "٣\xa0!"),
    (r"b$", "ab"),
    (r"\bk\b", "a k"),
    (r"^(?i:k)[^a-c].$", "\u212a\n\r"),
    (r"(?m)^a$", "b\na"),
    (r"(?xs) ^ a . # comment", "a\n"),
    (r"^(?P<n>a|b){2,3}?(?:c)*$", "abc"),
]
RUST_PATTERNS = [
    (r"^[\p{Greek}&&\p{Lu}][a-z--[aeiou]][]x][[:digit:]]\z", "Ωb]1"),
    (r"^(?-u:\w)\x{e9}\pL$", "aéñ"),
    (r"^a(?i)b|c$", "aB", "C"),
]

TIMES = [
    (date, date(2028, 2, 29), date.min),
    (p.condate(ge=date(2030, 1, 1)), date(2030, 1, 1)),
    (p.condate(gt=date(1999, 12, 31), lt=date(2000, 3, 1)), date(2000, 2, 29)),
    (with_(date, SAME, le=date(2000, 1, 1)), date(2000, 1, 1)),
    (p.PastDate, date.today() - DAY),
    (p.FutureDate, date.today() + 2 * DAY),
    (time, time(10, 30), time(1, 2, 3, 4, INDIA)),
    (with_(time, ge=time(9), lt=time(17, 30)), time(9), time(17, 29, 59, 999999)),
    (with_(time, gt=time(9, tzinfo=INDIA)), time(9, 0, 1, tzinfo=INDIA), time(4, tzinfo=UTC)),
    (with_(time, le=time(3, tzinfo=INDIA)), time(3, tzinfo=INDIA)),
    (datetime, NOON, NOON.replace(microsecond=5, tzinfo=INDIA)),
    (configured(datetime, strict=True), NOON),
    (p.AwareDatetime, NOON.replace(tzinfo=UTC)),
    (p.NaiveDatetime, NOON),
    (p.PastDatetime, datetime.now() - HOUR, datetime.now(UTC) - HOUR, datetime.now(INDIA) - HOUR),
    (p.FutureDatetime, datetime.now() + 2 * HOUR, datetime.now(INDIA) + 2 * DAY),
    (with_(datetime, gt=NOON, le=NOON + HOUR), NOON + HOUR, (NOON + HOUR).replace(tzinfo=INDIA)),
    (with_(datetime, ge=NOON.replace(tzinfo=INDIA)), NOON.replace(hour=7, tzinfo=UTC), NOON),
    (with_(p.AwareDatetime, lt=NOON.replace(tzinfo=UTC)), (NOON - 2 * DAY).replace(tzinfo=INDIA)),
    (with_(datetime, gt=NOON.replace(tzinfo=UTC)), NOON.replace(hour=18, tzinfo=INDIA)),
    (with_(datetime, SAME, ge=NOON), NOON),
    (with_(datetime, SAME, ge=NOON.replace(tzinfo=UTC)), NOON.replace(tzinfo=UTC)),
    (timedelta, timedelta(0), timedelta(seconds=1.5), -HOUR / 12, 400 * DAY + HOUR),
    (with_(timedelta, gt=timedelta(0)), timedelta(microseconds=1), 800 * DAY),
    (with_(timedelta, ge=HOUR / 2, le=36 * HOUR), HOUR / 2, 36 * HOUR),
    (with_(timedelta, gt=-2 * HOUR, lt=timedelta(seconds=1.5)), -HOUR, timedelta(seconds=1.4)),
    (with_(timedelta, SAME, multiple_of=HOUR / 4), 1.75 * HOUR, DAY),
    (configured(with_(timedelta, le=HOUR), ser_json_timedelta="float"), HOUR),
]

URLS = ["AnyUrl", "AnyHttpUrl", "HttpUrl", "FtpUrl", "AnyWebsocketUrl", "WebsocketUrl"]
URLS += [name for name in p.__all__ if name.endswith("Dsn")]
SCHEMES = {name: (getattr(p, name)._constraints.allowed_schemes or ["x-app"])[-1] for name in URLS}
ADDRESSES = [
    *(
        (getattr(p, name), f"{scheme}://me:pw@db-1.example.com:5432/a%20b?c=d", f"{scheme}://[::1]")
        for name, scheme in SCHEMES.items()
    ),
    (p.PostgresDsn, "postgres://a:1,10.0.0.2:65535/db"),
    (p.HttpUrl, "https://r3--sn.example.com./"),
    (p.EmailStr, "kit.o'neil+x@mail.example.co.uk", f"a@{'x' * 63}.com", "zoë@münchen.de"),
    (p.NameEmail, "Иван <kit@example.com>", "李 <kit@example.com>"),
    (with_(p.EmailStr, max_length=12), "Kit@home.org"),
    (p.NameEmail, "Zoë Kit <kit@example.com>", "kit@example.com"),
    (p.IPvAnyAddress, "10.0.0.1", "::ffff:1"),
    (p.IPvAnyInterface, "10.0.0.1/8", "2001:db8::1/64"),
    (p.IPvAnyNetwork, "10.0.0.0/8", "192.168.1.128/25", "2001:db8::/32", "fe80::/10", "::/0"),
    (ipaddress.IPv4Address, "1.2.3.4"),
    (ipaddress.IPv4Interface, "1.2.3.4/24"),
    (ipaddress.IPv4Network, "0.0.0.0/0", "1.2.3.4/32"),
    (ipaddress.IPv6Address, "1::2"),
    (ipaddress.IPv6Interface, "1::2/3"),
    (ipaddress.IPv6Network, "1:2:3:4:5:6:7:8000/113"),
    (configured(ipaddress.IPv4Address, strict=True), ipaddress.IPv4Address("1.2.3.4")),
]
if IS_RECENT:
    NUMBERS.append((with_(Fraction, multiple_of=Fraction(3, 4)), Fraction(3, 2), 3))
    STRINGS.append((Annotated[str, p.StringConstraints(ascii_only=True)], "a"))
    ADDRESSES.append(
        (p.AnyUrl, "mailto:kit@example.com", "sqlite:///a.db", "urn:isbn:1", "magnet:?xt=a")
    )
    ADDRESSES.append((with_(p.HttpUrl, max_length=24), "https://example.com/a?bc"))
    ADDRESSES.append((p.FileUrl, "file:///tmp/a.txt"))
    ADDRESSES.append((Annotated[p.AnyUrl, p.UrlConstraints(host_required=True)], "a://b"))

CASES = {"number": NUMBERS, "string": STRINGS, "time": TIMES, "address": ADDRESSES}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(c, id=f"{kind}{n}")
        for kind, cases in CASES.items()
        for n, c in enumerate(cases)
    ],
)
def test_a_type_both_ways(case):
    check_both_ways(*case)


@pytest.mark.parametrize("case", PATTERNS + RUST_PATTERNS, ids=lambda case: case[0])
def test_a_pattern_is_rusts(case):
    check_both_ways(p.constr(pattern=case[0]), *case[1:])


@pytest.mark.parametrize("case", PATTERNS, ids=lambda case: case[0])
def test_a_pattern_can_be_pythons(case):
    check_both_ways(configured(p.constr(pattern=case[0]), regex_engine="python-re"), *case[1:])


@pytest.mark.parametrize(
    ("described", "good", "bad"),
    [
        (p.condecimal(decimal_places=2), "19.99", "19.999"),
        (p.condecimal(decimal_places=2), '"19.99"', '"19.999"'),
        (p.HttpUrl, '"http://a.io"', '"none:"'),
        (p.HttpUrl, '"http://a.b1"', '"http://a.1"'),
        (p.HttpUrl, '"http://xm--a.io"', '"http://xn--a.io"'),
        (p.EmailStr, f'"a@{"x" * 63}.com"', f'"a@{"x" * 64}.com"'),
        (with_(time, ge=time(9, tzinfo=UTC)), '"14:30+05:30"', '"14:29+05:30"'),
        (with_(bytes | str, max_length=1), '"e"', '"é"'),
        (with_(float | Decimal, le=Decimal("0.1")), '"0.1"', "0.1"),
        (with_(float | Decimal, decimal_places=1), '"0.5"', "0.5"),
        (with_(int | Decimal, decimal_places=1), '"5"', "5"),
        (with_(set[int] | tuple[int, ...], min_length=2), "[1, 2]", "[1, 1]"),
        (p.EmailStr, '"kit@home.org"', '"kit@home"'),
        (p.EmailStr, '"kit@a.tests"', '"kit@a.test"'),
        (p.FiniteFloat, "1e308", "1e999"),
        (int, "-" + "9" * 4299, "9" * 4301),
        (Any, "9" * 4299, "9" * 4301),
        (str, r'"\ud83d\ude00"', r'"\ud83d"'),
        (time, '"10:30"', '"23:59:60Z"'),
        (with_(timedelta, le=2 * HOUR), '"PT120M"', '"PT121M"'),
        (p.confloat(multiple_of=0.1), "0.3", "12345678.7"),
        (p.constr(pattern=re.compile("^ab$", re.I)), r'"aB\n"', '"abc"'),
        (p.constr(pattern="^ab$"), '"ab"', r'"ab\n"'),
        (p.constr(pattern=r"^\w$"), r'"\u0301"', '"²"'),
        (p.constr(pattern=re.compile(r"^\w$")), '"²"', r'"\u0301"'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_edge_of_a_type(described, good, bad):
    grammar = Grammar.from_json_schema(described)
    TypeAdapter(described).validate_json(good)
    assert grammar.accepts(good) and not grammar.accepts(bad)
