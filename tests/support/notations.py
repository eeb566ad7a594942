"""Notations of tool arguments, each with a writer that shares no code with the library.

Run as a script, with a number of seconds, it fuzzes them against the jsonschema library.
"""

import json
import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from itertools import count
from random import Random
from typing import NamedTuple

import numpy as np
import pytest
from helpers import masks_accept
from random_schemas import Maker, may_be_missed, random_value
from schema_oracle import dumps, validator_for

from transformers_cfg import GrammarError, Matcher, Vocabulary
from transformers_cfg._chat.tool_arguments import argument_types, arguments_grammar
from transformers_cfg._chat.values import ArgumentsReader
from transformers_cfg._readers.json_schema import notation as n

SPECIAL = ['<|"|>', "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "｜DSML｜", "]<]m[>["]
SPECIAL += ["<|open|>", "<|sep|>", "<|close|>"]
_WORDS = ["', '", '", "', "':", "</", "parameter", ">\n", "\n</", "null", "None", "true", "item"]
_TEXTS = [bytes([byte]) for byte in range(256)] + [word.encode() for word in _WORDS]
# Token n is byte n, and the last token ends the text.
VOCABULARY = Vocabulary(
    [*_TEXTS, *[None] * (len(SPECIAL) + 1)],
    len(_TEXTS) + len(SPECIAL),
    special_tokens={name: len(_TEXTS) + number for number, name in enumerate(SPECIAL)},
)
_SPELLINGS = [*_TEXTS, *map(str.encode, SPECIAL), b""]
_LIKELY = [*b"abx01.-[]{}<>/'\"\\,:=) \n", *range(256, len(_SPELLINGS))]


class Family(NamedTuple):
    notation: n.Notation
    write: Callable[[dict], str]
    tokens: frozenset[str] = frozenset()

    def grammar(self, schema, **options):
        options = {"key_order": "any", **options}
        return arguments_grammar("f", schema, options, self.notation, self.tokens)

    def accepts(self, grammar, text):
        """The verdict of the masks, with this family's special tokens in place of their names."""
        tokens = []
        for part in re.split(f"({'|'.join(map(re.escape, SPECIAL))})", text):
            is_token = part in self.tokens
            tokens += [len(_TEXTS) + SPECIAL.index(part)] if is_token else part.encode()
        return masks_accept(grammar, VOCABULARY, tokens)

    def read(self, text, schema=True, rng=None, **options):
        """The arguments in a text, which is fed whole, or with `rng` in random pieces."""
        reader = ArgumentsReader(self.notation, argument_types(schema, options))
        text, written, at = text + "\n</function>", "", 0
        while at < len(text):
            size = rng.choice([0, 1, 1, 2, 5]) if rng else len(text)
            written += reader.feed(text[at : at + size])
            at += size
        assert reader.is_done and reader.rest == "\n</function>", text
        return json.loads(written)


def _raw(value, write=dumps):
    return value if isinstance(value, str) else write(value)


def _each(template, separator=""):
    return lambda arguments: separator.join(template(*member) for member in arguments.items())


def _call(write):
    return lambda arguments: f"({_each(lambda k, v: f'{k}={write(v)}', ', ')(arguments)})"


def _mixed(value):
    return dumps(value) if isinstance(value, (list, dict)) else str(value)


def _cdata(value):
    needs_it = isinstance(value, str) and re.search("[<&\n]", value)
    return f"<![CDATA[{value}]]>" if needs_it else str(value)


def _deepseek(key, value):
    label = f'name="{key}" string="{dumps(isinstance(value, str))}"'
    return f"<｜DSML｜parameter {label}>{_raw(value)}</｜DSML｜parameter>"


def _kimi(key, value):
    names = {str: "string", bool: "boolean", type(None): "null", list: "array", dict: "object"}
    label = f'key="{key}" type="{names.get(type(value), "number")}"'
    return f"<|open|>argument {label}<|sep|>{_raw(value)}<|close|>argument<|sep|>"


def _gemma(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_gemma, value)) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else dumps(value)


def _nested(value, mark=""):
    if not isinstance(value, (list, dict)):
        return _raw(value)
    members = value.items() if isinstance(value, dict) else [("item", item) for item in value]
    return "".join(f"{mark}<{k}>{_nested(v, mark)}{mark}</{k}>" for k, v in members)


_TOKENS = frozenset(SPECIAL)
_GLM = Family(
    n.Tags("<arg_key>", "</arg_key><arg_value>", "</arg_value>"),
    _each(lambda k, v: f"<arg_key>{k}</arg_key><arg_value>{_raw(v)}</arg_value>"),
)
FAMILIES = {
    "json": Family(n.JSON, dumps),
    "python": Family(n.Keywords(), _call(repr)),
    "keywords-json": Family(n.Keywords(n.JSON), _call(dumps)),
    "keywords-either": Family(
        n.Keywords(n.PYTHON_OR_JSON), _call(lambda v: dumps(v) if type(v) is dict else repr(v))
    ),
    "gemma": Family(n.GEMMA, _gemma),
    "gemma-tokens": Family(n.GEMMA, _gemma, _TOKENS),
    "qwen": Family(
        n.Tags("<parameter=", ">\n", "\n</parameter>\n", words=n.PYTHON_WORDS),
        _each(lambda k, v: f"<parameter={k}>\n{_mixed(v)}\n</parameter>\n"),
    ),
    "cdata": Family(
        n.Tags('<p name="', '">', "</p>", values=n.PYTHON, quotes=(n.Quote("<![CDATA[", "]]>"),)),
        _each(lambda k, v: f'<p name="{k}">{_cdata(v)}</p>'),
    ),
    "glm": _GLM,
    "glm-tokens": _GLM._replace(tokens=_TOKENS),
    "deepseek": Family(
        n.Tags(
            '<｜DSML｜parameter name="',
            '" string="false">',
            "</｜DSML｜parameter>",
            separator="\n",
            after_key_by_type=(("string", '" string="true">'),),
        ),
        _each(_deepseek, "\n"),
        _TOKENS,
    ),
    "kimi": Family(
        n.Tags(
            '<|open|>argument key="',
            '" type="string"<|sep|>',
            "<|close|>argument<|sep|>",
            after_key_by_type=tuple((name, f'" type="{name}"<|sep|>') for name in n.TYPE_NAMES),
        ),
        _each(_kimi),
        _TOKENS,
    ),
    "nested": Family(n.NestedTags("<", ">", "</", ">"), _nested),
    "nested-tokens": Family(
        n.NestedTags("]<]m[>[<", ">", "]<]m[>[</", ">"), lambda v: _nested(v, "]<]m[>["), _TOKENS
    ),
}


def families(names=FAMILIES, but=()):
    names = [name for name in names if name not in but]
    return pytest.mark.parametrize("family", [FAMILIES[name] for name in names], ids=names)


def comes_back(family, grammar, schema, arguments):
    text = family.write(arguments)
    return family.accepts(grammar, text) and dumps(family.read(text, schema)) == dumps(arguments)


def walk(grammar, rng, spare=40):
    """A random sentence, written within a token budget. A dead end fails the test."""
    budget = spare
    mask, written = np.zeros((len(VOCABULARY) + 31) // 32, np.int32), b""
    while True:
        try:
            matcher = Matcher(grammar, VOCABULARY, max_new_tokens=budget)
            break
        except GrammarError:
            assert budget < 10_000
            budget *= 2
    matcher = Matcher(grammar, VOCABULARY, max_new_tokens=budget + spare)
    while True:
        matcher.fill_bitmask(mask)
        bits = np.unpackbits(mask.view(np.uint8), bitorder="little")
        likely = [token for token in _LIKELY if bits[token]]
        allowed = likely if likely and rng.random() < 0.8 else np.flatnonzero(bits).tolist()
        assert allowed, f"dead end after {written}"
        token = rng.choice(allowed)
        assert matcher.advance(token)
        if not _SPELLINGS[token]:
            return written.decode()
        written += _SPELLINGS[token]


def has_lookalike(family, arguments):
    """Whether a tag holds a string that could be read as a number, which may leave it out."""
    is_untyped = isinstance(family.notation, n.Tags) and not family.notation.after_key_by_type
    return is_untyped and "1" in arguments.values()


def check(family, seed):
    """Fails on any disagreement over one random schema, and otherwise counts what was compared."""
    rng, seen = Random(seed), Counter()
    maker = Maker(rng)
    document = maker.document()
    is_valid = validator_for(document)
    values = [random_value(rng, 2, rng.choice([maker.kind] * 4 + [None])) for _ in range(12)]
    options = {"references": {"urn:value": document}, "additional_properties": True}
    schema = {"$ref": "urn:value"}
    if maker.kind == "object" and rng.random() < 0.7:
        values = [value for value in values if isinstance(value, dict)]
    else:
        schema = {"properties": {"v": schema}, "required": ["v"], "additionalProperties": False}
        values = [{"v": value} for value in values]
        is_valid = lambda found, inner=is_valid: [*found] == ["v"] and inner(found["v"])  # noqa: E731
    context = f"seed {seed}: {dumps(schema)}, {dumps(document)}"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            grammar = family.grammar(schema, **options)
    except GrammarError as error:
        if "strict=False" in str(error) or "limit" in str(error):
            return Counter(refused=1)
        grammar = None

    for value in values:
        text = family.write(value)
        is_accepted = grammar is not None and family.accepts(grammar, text)
        found = family.read(text, schema, rng, **options) if is_accepted else None
        assert not is_accepted or is_valid(found), f"accepts {text!r}; {context}"
        if not is_valid(value):
            seen["invalid"] += 1
        elif dumps(found) == dumps(value):
            seen["valid"] += 1
        else:
            seen["missed"] += 1
            is_nested = isinstance(family.notation, n.NestedTags)
            excused = is_nested or may_be_missed(document) or has_lookalike(family, value)
            assert excused, f"misses {text!r}; {context}"
    for _ in range(3 if grammar else 0):
        text = walk(grammar, rng)
        seen["walks"] += 1
        assert is_valid(family.read(text, schema, rng, **options)), f"wrote {text!r}; {context}"
    return seen


if __name__ == "__main__":
    deadline, totals = time.monotonic() + float(sys.argv[1]), {name: Counter() for name in FAMILIES}
    for seed in count(int(sys.argv[2]) if len(sys.argv) > 2 else 0):
        name = list(FAMILIES)[seed % len(FAMILIES)]
        try:
            totals[name] += check(FAMILIES[name], seed) + Counter(schemas=1)
        except (AssertionError, ValueError) as failure:
            totals[name]["failures"] += 1
            print(name, seed, failure)
        if time.monotonic() > deadline:
            sys.exit("\n".join(f"{name}: {dict(total)}" for name, total in totals.items()))
