"""The grammar and the parser of a chat format, under each of their options."""

import json
import pickle
import random
import re
import time

import pytest
from chat_templates import TEMPLATES, TOOLS, VALID, Speaker, check_calls, check_pieces
from helpers import masks_accept

from transformers_cfg import (
    ChatFormat,
    Grammar,
    GrammarError,
    Matcher,
    Message,
    ToolCall,
    Vocabulary,
)
from transformers_cfg._chat.format import format_of
from transformers_cfg._tokens.text import text_or_name

STYLES = pytest.mark.parametrize("style", TEMPLATES)
NOTE = ("take_note", {"text": "Hi"})
TAGGED = ChatFormat(call="<use>{name} {arguments}</use>", reasoning=("<muse>", "</muse>"))


def allowed(mode, *names):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


@pytest.mark.parametrize("style", ["json", "tags", "arguments as text"])
@pytest.mark.parametrize(
    ("options", "accepted"),
    [
        ({}, "text room note both"),
        ({"parallel_tool_calls": False}, "text room note"),
        ({"tool_choice": "none"}, "text"),
        ({"tool_choice": "required"}, "room note both"),
        ({"tool_choice": "take_note"}, "note"),
        ({"tool_choice": {"type": "function", "name": "book_room"}}, "room"),
        ({"tool_choice": allowed("auto", "take_note")}, "text note"),
        ({"tool_choice": allowed("required", "take_note", "book_room")}, "room note both"),
        ({"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": []}}, "text"),
        ({"response": int}, "room note both"),
    ],
)
def test_tool_choice(style, options, accepted):
    speaker = Speaker(TEMPLATES[style])
    turns = {
        "text": speaker.says(content="Hello."),
        "room": speaker.says(VALID),
        "note": speaker.says(NOTE),
        "both": speaker.says(VALID, NOTE),
    }
    grammar = speaker.format.grammar(TOOLS, **options)
    assert [name for name, text in turns.items() if grammar.accepts(text)] == accepted.split()
    is_optional = "text" in accepted or "response" in options
    assert grammar.accepts(speaker.says(content="12")) == is_optional


@pytest.mark.parametrize(
    ("tool_choice", "message"),
    [
        (allowed("auto", "take_notes"), "did you mean 'take_note'"),
        (allowed("required"), "no tools"),
        (allowed("sometimes", "take_note"), "allowed tools"),
    ],
)
def test_a_wrong_subset_raises(tool_choice, message):
    with pytest.raises(GrammarError, match=message):
        TAGGED.grammar(TOOLS, tool_choice=tool_choice)


@pytest.mark.parametrize(
    ("style", "name"), [("tags", "a>b"), ("json", 'a"b'), ("arguments as text", "all")]
)
def test_a_name_that_the_format_cannot_write_raises(style, name):
    with pytest.raises(GrammarError, match="cannot write the tool name"):
        ChatFormat.from_template(TEMPLATES[style]).grammar([{"name": name}])


def test_without_a_marker_content_cannot_begin_like_a_call():
    format = ChatFormat.from_template(TEMPLATES["no marker"])
    grammar, inside = format.grammar(TOOLS), 'Write {"tool": "x", "with": {}}'
    assert grammar.accepts('{"other": 1}') and grammar.accepts(inside)
    assert format.parse(inside) == Message(content=inside)
    assert not grammar.accepts(' { "tool":"x","with":{}}')
    assert format.grammar().accepts('{"tool": "hammer"}')


@STYLES
def test_a_response_may_contain_markers(style):
    speaker = Speaker(TEMPLATES[style])
    answer = json.dumps({"tool": "<use>[USE]<|use|>==>"})
    text = speaker.says(content=answer)
    assert speaker.format.grammar(TOOLS, response=dict[str, str]).accepts(text)
    assert speaker.format.parse(text, TOOLS, response=dict[str, str]) == Message(content=answer)


def test_a_response_has_the_key_order_of_generate():
    schema = {"properties": {"a": {}, "b": {}, "note": {}}, "required": ["a", "b"]}
    grammar = ChatFormat().grammar(response=schema)
    assert grammar.accepts('{"note": 0, "a": 1, "b": 2}')
    assert not grammar.accepts('{"b": 2, "a": 1}')


def test_without_tools_a_response_may_look_like_a_call():
    format, text = ChatFormat.from_template(TEMPLATES["no marker"]), '{"tool": "a", "with": {}}'
    assert format.grammar(response=dict).accepts(text)
    assert format.parse(text, response=dict) == Message(content=text)


def test_a_list_is_no_python_call():
    format = ChatFormat(call="{name}{arguments}", arguments="python", calls=("[", "]"))
    assert format.parse("[1, 2]") == Message(content="[1, 2]")
    assert format.parse("[f(a=1)]") == Message(tool_calls=[("f", {"a": 1})])


def test_a_response_keeps_its_whitespace():
    assert ChatFormat().parse(" a\n", response=Grammar.from_regex(r" a\n")).content == " a\n"
    closed = ChatFormat(content=("<a>", "\n</a>"))
    assert closed.parse("<a>1 \n</a>", response=Grammar.from_regex("1 ")).content == "1 "


def custom(syntax, definition):
    grammar = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    return {"type": "custom", "custom": {"name": "run", "format": grammar}}


@pytest.mark.parametrize("style", TEMPLATES)
@pytest.mark.parametrize(
    ("tool", "valid", "invalid"),
    [
        (custom("regex", r'say "[a-z]+"\n[0-9]'), 'say "hi"\n1', 'say "hi"\nx'),
        (custom("lark", 'start: "(" start* ")" | /[a-z]/'), "(a(b))", "(a(b)"),
        ({"type": "custom", "name": "run", "format": Grammar.from_choices(["1", "2"])}, "1", "3"),
    ],
)
def test_a_custom_tool_has_its_own_grammar(style, tool, valid, invalid):
    speaker = Speaker(TEMPLATES[style])
    grammar = speaker.format.grammar([tool], tool_choice={"type": "custom", "name": "run"})
    assert not grammar.accepts(speaker.says(("run", {"input": invalid})))
    text = speaker.says(("run", {"input": valid}))
    assert grammar.accepts(text)
    assert speaker.format.parse(text, [tool]).tool_calls == [("run", {"input": valid})]


@pytest.mark.parametrize(
    "tool", [custom("regex", ".*"), custom("gbnf", 'root ::= "(" root ")" | [^()]*')]
)
def test_a_custom_tool_cannot_close_its_own_tag(tool):
    speaker = Speaker(TEMPLATES["tags"])
    grammar = speaker.format.grammar([tool], tool_choice="required")
    assert grammar.accepts(speaker.says(("run", {"input": "a/arg>"})))
    assert not grammar.accepts(speaker.says(("run", {"input": "a</arg>"})))


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        (custom("gbnf", 'root ::= "<" root "/>" | [a-z]*'), "'run': it is recursive"),
        (custom("peg", "a"), "'run': its \"format\" must be"),
        (custom("regex", "("), "the grammar of the tool 'run'"),
    ],
)
def test_a_custom_tool_that_cannot_be_enforced_raises(tool, message):
    with pytest.raises(GrammarError, match=message):
        ChatFormat.from_template(TEMPLATES["tags"]).grammar([tool])


def test_a_custom_tool_with_no_grammar_takes_any_text():
    grammar = TAGGED.grammar([{"type": "custom", "name": "run", "format": {"type": "text"}}])
    assert grammar.accepts('<use>run {"input": "any"}</use>')
    assert not grammar.accepts("<use>run {}</use>")


SPECIAL = ["<|over|>", "<|run|>", "<|done|>", "<|from|>", "<|say|>", "<|to|>", "<|use|>", "<|esu|>"]
SPECIAL += ["<|arg|>", "<|gra|>", "<|q|>", "<|with|>", "<|code|>", "<|edoc|>", "[USE]", "</muse>"]
VOCABULARY = Vocabulary(
    [*(bytes([byte]) for byte in range(256)), *[None] * (len(SPECIAL) + 1)],
    eos_token_ids=[256 + len(SPECIAL), 256 + SPECIAL.index("<|done|>")],
    special_tokens={name: token for token, name in enumerate(SPECIAL, 256)},
)


def encode(text):
    pieces = re.split(f"({'|'.join(map(re.escape, SPECIAL))})", text)
    return [t for p in pieces for t in ([256 + SPECIAL.index(p)] if p in SPECIAL else p.encode())]


@STYLES
def test_special_tokens_are_referred_to(style):
    text = Speaker(TEMPLATES[style]).says(VALID, reasoning="")
    grammar = format_of(TEMPLATES[style], {}, VOCABULARY).grammar(TOOLS, tool_choice="required")
    assert masks_accept(grammar, VOCABULARY, encode(text))
    assert masks_accept(grammar, VOCABULARY, text.encode()) == (encode(text) == list(text.encode()))


@STYLES
def test_random_walks_through_the_masks(style):
    format, rng = format_of(TEMPLATES[style], {}, VOCABULARY), random.Random(0)
    grammar = format.grammar(TOOLS, tool_choice="required")
    for _ in range(5):
        matcher, data = Matcher(grammar, VOCABULARY, max_new_tokens=250), b""
        while (token := rng.choice(matcher.allowed_tokens())) not in VOCABULARY.eos_token_ids:
            assert matcher.advance(token)
            data += bytes([token]) if token < 256 else text_or_name(VOCABULARY, token).encode()
        assert check_calls(format, data.decode()).tool_calls


def test_an_end_marker_that_is_no_end_token_may_come_last():
    text = Speaker(TEMPLATES["channels"]).says(VALID)
    grammar = format_of(TEMPLATES["channels"], {}, VOCABULARY).grammar(TOOLS)
    assert masks_accept(grammar, VOCABULARY, encode(text + "<|run|>"))
    assert not masks_accept(grammar, VOCABULARY, encode(text + "<|run|> "))


@STYLES
def test_pieces_of_any_size_give_the_same_message(style):
    speaker = Speaker(TEMPLATES[style])
    calls = [VALID] if speaker.layout.calls.separator is None else [VALID, NOTE]
    thought = "So <mus, </mus and <|ove" if speaker.layout.reasoning else ""
    for turn in (calls, []):
        text = speaker.says(*turn, content="A <us and  a <|us =", reasoning=thought)
        for size in (1, 2, 3, 5, 11):
            check_pieces(speaker.format, text, lambda size=size: size)


@pytest.mark.parametrize(
    ("start", "piece", "end"),
    [("Hi", "<|over|>", ""), ("Hi", "    ", "!"), ("", "\n\n", "!"), ('<use>{"tool": "', "ab", "")],
)
def test_text_that_is_held_back_takes_linear_time(start, piece, end):
    format = ChatFormat.from_template(TEMPLATES["json"])

    def seconds(first, each):
        parser, began = format.parser(), time.process_time()
        for text in (first, *[each] * 8000, end):
            parser.feed(text)
        return time.process_time() - began

    assert seconds(start, piece) < 3 * seconds("Hi", "word") + 0.1


def test_deltas_come_as_soon_as_they_are_certain():
    parser = TAGGED.parser(TOOLS)
    steps = [
        ("<mu", []),
        ("se>Hm. </", [("reasoning", "Hm.")]),
        ("b></muse>So <u", [("reasoning", " </b>"), ("content", "So")]),
        ('se>take_note {"text": "H', [("call", "take_note"), ("arguments", '{"text": "H')]),
        ('i"}</use>', [("arguments", 'i"}')]),
    ]
    for piece, expected in steps:
        assert [(delta.kind, delta.text) for delta in parser.feed(piece)] == expected
    assert parser.finish() == []
    with pytest.raises(ValueError, match="finished"):
        parser.feed("more")


@pytest.mark.parametrize(
    "text",
    [
        "<use>",
        "So <use>take_note {",
        "<use>take_note {}",
        "<use>take_note [1]</use>",
        "<use>x {}</use>",
    ],
)
def test_a_broken_call_raises(text):
    with pytest.raises(ValueError, match=r"cut short or malformed|not one of the tools"):
        TAGGED.parse(text, TOOLS)


def test_reasoning_that_is_cut_short_is_kept():
    assert TAGGED.parse("<muse>Well, <use>") == Message(reasoning="Well, <use>")


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"call": "[F]{name}#{index}{arguments}", "separator": ""}, '[F]take_note#0{"text": "Hi"}'),
        (
            {"call": "{name}{arguments}", "arguments": "python", "calls": ("[", "]")},
            "[take_note(text='Hi')]",
        ),
        ({"call": "<f>{name}{arguments}", "arguments": "gemma"}, '<f>take_note{text:<|"|>Hi<|"|>}'),
        (
            {"call": "<f {name}>{arguments}</f>", "arguments": "<a {key}>{value}</a>"},
            "<f take_note><a text>Hi</a></f>",
        ),
    ],
)
def test_a_stated_format(options, text):
    format = ChatFormat(**options)
    assert format.grammar(TOOLS).accepts(text)
    assert not format.grammar(TOOLS).accepts(text.replace("text", "test"))
    assert format.parse(text, TOOLS) == Message(tool_calls=[NOTE])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"call": "<f>{name}"}, "call must have"),
        ({"call": "{name}{arguments}"}, "some text before it"),
        ({"call": "<f>{name}{arguments}", "arguments": "xml"}, "arguments must be"),
        ({"call": "<f>{arguments}{name}", "arguments": "<{key}>{value};"}, "must come before"),
        ({"call": "<f>{name}-{id}{arguments}"}, "cannot be told"),
        ({"call": "<f>{index}{name}{arguments}"}, "cannot be told"),
        ({"reasoning": ("", "</think>")}, "both an opening and a closing"),
        ({"reasoning": "<think>"}, "an opening and a closing str"),
        ({"thinking": "yes"}, "thinking must be"),
    ],
)
def test_a_wrong_statement_raises(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ChatFormat(**options)


def test_a_name_may_have_the_mark_that_ends_the_id():
    [call] = ChatFormat(call="<f>{id}.{name}{arguments}").parse("<f>x1.a.b{}").tool_calls
    assert (call.id, call.name) == ("x1", "a.b")


def test_a_call_with_an_id_is_still_a_pair():
    call = pickle.loads(pickle.dumps(ToolCall("f", {"a": 1}, "abc")))
    assert (call, call.id) == (("f", {"a": 1}), "abc")
    assert call._asdict() == {"name": "f", "arguments": {"a": 1}}
    renamed = call._replace(name="g")
    assert (renamed, renamed.id) == (("g", {"a": 1}), "abc")


@pytest.mark.parametrize("content", [("", ""), (" ", ""), ("<a>\n", "</a>")])
@pytest.mark.parametrize("thinking", ["optional", "opened", "closed"])
def test_a_response_keeps_the_blanks_that_it_begins_with(content, thinking):
    reasoning = ("<think>", "</think>\n\n")
    format = ChatFormat(
        call="<f={name}>{arguments}</f>", content=content, reasoning=reasoning, thinking=thinking
    )
    response = Grammar.from_regex(r"(\n\n| )a|b")
    tools = [{"name": "now", "parameters": {"type": "object"}}]
    grammar = format.grammar(tools, response=response)
    thought = {"optional": "<think>Hm.</think>\n\n", "opened": "Hm.</think>\n\n", "closed": ""}
    start = thought[thinking] + content[0].lstrip()
    for answer in ("\n\na", " a", "b"):
        text = start + answer + content[1]
        assert grammar.accepts(text)
        assert format.parse(text, tools, response=response).content == answer
        parser = format.parser(tools, response=response)
        deltas = [delta for letter in text for delta in parser.feed(letter)] + parser.finish()
        assert "".join(delta.text for delta in deltas if delta.kind == "content") == answer
    assert not grammar.accepts(f"{start} b{content[1]}")
    assert grammar.accepts(thought[thinking] + "<f=now>{}</f>")
