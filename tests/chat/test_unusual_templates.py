"""A template in an unusual style either works exactly or raises."""

import pytest
from chat_templates import (
    BARE,
    CONTENT,
    JSON,
    SWITCH,
    TOOLS,
    VALID,
    VALUE,
    Speaker,
    check_renderings,
    check_samples,
    each_argument,
    each_call,
    template,
)

from transformers_cfg import ChatFormat, GrammarError, Message

CALL = "<use>{{ name }}" + JSON + "</use>"


def with_call(call):
    return template(CONTENT + each_call(call))


def with_argument(argument):
    return with_call("<use {{ name }}>" + each_argument(argument) + "</use>")


WORKING = {
    "lowercase brackets": with_call("[call]{{ name }}[args]" + JSON + "[/call]"),
    "a line break last": with_call("✿F✿: {{ name }}\n✿A✿: " + JSON + "\n"),
    "a Python dict": with_call("<use>{{ {'name': name, 'arguments': arguments} }}</use>"),
    "an index beside a version": with_call(
        '<use>{"v": "2.0", "n": {{ loop.index0 }}, "f": "{{ name }}", "a": ' + JSON + "}</use>"
    ),
    "empty content before calls": template("<ans>{{ m.content }}</ans>" + each_call(CALL)),
    "bare keys with JSON strings": BARE.replace("<|q|>{{ v }}<|q|>", "{{ v | tojson }}")
    + with_call("<use>{{ name }}{{ bare(arguments) }}</use>"),
}


@pytest.mark.parametrize("style", WORKING)
def test_it_works(style):
    speaker = Speaker(WORKING[style])
    check_renderings(speaker, rounds=10)
    check_samples(speaker.format, rounds=4)
    text = speaker.says(VALID, content="Wait.")
    assert speaker.format.grammar(TOOLS).accepts(text)
    assert speaker.format.parse(text, TOOLS) == Message("", "Wait.", [VALID])
    text = speaker.says(VALID) + "\n<|over|>"
    assert speaker.format.parse(text, TOOLS, response=int) == Message(tool_calls=[VALID])


RAISING = {
    "a rewritten name": with_call(CALL.replace("name", "name | replace('_', '-')")),
    "a rewritten key": with_argument("<a {{ key | lower }}>" + VALUE + "</a>"),
    "an escaped quote": with_argument(
        "<a {{ key }}>{{ value | replace('\"', '&quot;') if value is string else value }}</a>"
    ),
    "a part of the id": with_call("{{ '<id ' + call.id[:6] + '>' }}" + CALL),
    "the description": with_call(
        "{{ (tools | selectattr('function.name', 'eq', name) | first).function.description }}"
        + CALL
    ),
    "no empty arguments": with_call(
        "<use>{{ name }}{% if arguments %}" + JSON + "{% endif %}</use>"
    ),
    "escaped content": template('{"answer": {{ m.content | tojson }} }'),
    "content in other tags beside calls": template(
        "{{ '<plan>' + m.content + '</plan>' if m.content and m.tool_calls else m.content }}"
        + each_call(CALL)
    ),
}


@pytest.mark.parametrize("style", RAISING)
def test_it_raises(style):
    with pytest.raises(GrammarError, match=r"own rendering|other markers|but several as"):
        ChatFormat.from_template(RAISING[style])


def test_the_templates_own_error_says_why_there_are_no_calls():
    format = ChatFormat.from_template(with_call("{{ raise_exception('Ids have 24 letters') }}"))
    with pytest.raises(GrammarError, match="Ids have 24 letters"):
        format.grammar(TOOLS)


def dropping(closing, prompt=""):
    return template(f"{{{{ m.content.split('{closing}')[-1] }}}}", prompt)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (dropping("</muse>") + "{{ '' if '</use>' }}", "<muse>Hm.</muse>"),
        (dropping("</muse>", "<muse>"), "Hm.</muse>"),
        (template(CONTENT, SWITCH), "Hm.</muse>"),
        (template(CONTENT) + "{% set tag = '</reasoning>' %}", "<reasoning>Hm.</reasoning>"),
        (dropping("◁/think▷"), "◁think▷Hm.◁/think▷"),
        (dropping("[/THOUGHT]"), "[THOUGHT]Hm.[/THOUGHT]"),
        (dropping("<|end_of_thought|>", "<|begin_of_thought|>"), "Hm.<|end_of_thought|>"),
        (template(CONTENT, "<THINK>\n"), "Hm.</THINK>"),
        (
            template("{% if m.analysis %}<a>{{ m.analysis }}</a>{% endif %}" + CONTENT),
            "<a>Hm.</a>",
        ),
    ],
)
def test_reasoning_is_found(source, text):
    format = ChatFormat.from_template(source)
    assert format.grammar(response=int).accepts(text + "1")
    assert format.parse(text + "1") == Message("Hm.", "1")


@pytest.mark.parametrize(
    "mention",
    ["{# It has no <think> or </think>. #}", "{% set off = '<no_think></no_think>' %}"],
)
def test_a_mention_of_a_tag_is_no_reasoning(mention):
    assert "reasoning:      none" in str(ChatFormat.from_template(mention + template(CONTENT)))
