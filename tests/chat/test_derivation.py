"""Chat formats are derived from templates whose markers no model has."""

import pytest
from chat_templates import (
    CONTENT,
    JSON,
    SWITCH,
    TEMPLATES,
    THOUGHT,
    TOOLS,
    VALID,
    Speaker,
    check_renderings,
    check_samples,
    each_argument,
    each_call,
    template,
)
from hosts import mistral_tokenizer
from test_tools import definition

from transformers_cfg import ChatFormat, GrammarError, Matcher, Message, Vocabulary
from transformers_cfg._chat.format import after_prompt, format_of, layout_in

STYLES = pytest.mark.parametrize("style", TEMPLATES)


@STYLES
def test_the_templates_own_calls(style):
    check_renderings(Speaker(TEMPLATES[style]), rounds=20)


@STYLES
def test_random_sentences_are_valid_calls(style):
    check_samples(ChatFormat.from_template(TEMPLATES[style]), rounds=15)


@pytest.mark.parametrize("style", sorted(TEMPLATES.keys() - {"no marker", "channels"}))
def test_content_before_calls(style):
    speaker = Speaker(TEMPLATES[style])
    text = speaker.says(VALID, VALID, content="a => b, so =")
    assert speaker.format.grammar(TOOLS).accepts(text)
    assert speaker.format.parse(text, TOOLS) == Message("", "a => b, so =", [VALID, VALID])
    assert not speaker.format.grammar(TOOLS, tool_choice="required").accepts(text)


@pytest.mark.parametrize("style", ["no marker", "channels"])
def test_a_template_with_one_call_for_each_turn(style):
    speaker = Speaker(TEMPLATES[style])
    assert not speaker.format.grammar(TOOLS).accepts(speaker.says(VALID) * 2)


def test_content_after_calls():
    speaker = Speaker(template(each_call("<use {{ name }}>" + JSON + "</use>") + CONTENT))
    text = speaker.says(VALID, content="Done.")
    assert speaker.format.grammar(TOOLS).accepts(text)
    assert speaker.format.parse(text) == Message("", "Done.", [VALID])
    assert not speaker.format.grammar(TOOLS, tool_choice="required").accepts(text)


def test_a_template_that_closes_only_several_calls():
    call = "<use {{ name }}>" + JSON + "</use>{{ '</all><|over|>' if not loop.first }}"
    speaker = Speaker(
        template(each_call(call) + "{{ m.content + '<|over|>' if m.content }}", end="")
    )
    for calls in ([VALID], [VALID, VALID]):
        text = speaker.says(*calls)
        assert speaker.format.grammar(TOOLS).accepts(text)
        assert speaker.format.parse(text + "<|over|>") == Message(tool_calls=calls)


def test_a_call_that_begins_with_the_end_token_raises():
    source = template(CONTENT + each_call("<|over|><use {{ name }}>" + JSON))
    assert ChatFormat.from_template(source).grammar(TOOLS).accepts(Speaker(source).says(VALID))
    with pytest.raises(GrammarError, match="ends the model's output"):
        ChatFormat.from_template(source, eos_token="<|over|>")


def test_ids_have_the_form_that_the_template_takes():
    speaker = Speaker(TEMPLATES["id"])
    text, longer = speaker.says(VALID), speaker.says(VALID).replace("call0", "call_long")
    assert speaker.format.parse(text).tool_calls[0].id == "call00000"
    assert not speaker.format.grammar(TOOLS).accepts(longer)
    any_id = ChatFormat.from_template(TEMPLATES["id"].replace("[-9:]", ""))
    assert any_id.grammar(TOOLS).accepts(longer)


def test_indexes_count_the_calls():
    speaker = Speaker(TEMPLATES["index"])
    grammar, text = speaker.format.grammar(TOOLS), speaker.says(*[VALID] * 20)
    assert grammar.accepts(text)
    assert not grammar.accepts(text.replace("#2<", "#1<"))
    assert after_prompt(speaker.format, "", earlier_calls=2).grammar(TOOLS).accepts(text)


def test_an_index_that_runs_on_from_turn_to_turn():
    source = TEMPLATES["index"].replace("{{ loop.index }}", "{{ ns.n }}{% set ns.n = ns.n + 1 %}")
    speaker = Speaker("{% set ns = namespace(n=0) %}" + source)
    grammar = after_prompt(speaker.format, "", earlier_calls=2).grammar(TOOLS)
    assert not grammar.accepts(speaker.says(VALID))
    assert grammar.accepts(speaker.says(VALID).replace("#0", "#2"))


THINKS, OPENED, CLOSED = "<muse>Hm.</muse>[1]", "Hm.</muse>[1]", "[1]"
DROPS_REASONING = "{{ m.content.split('</thinking>')[-1] }}"


@pytest.mark.parametrize(
    ("source", "variables", "accepted"),
    [
        (template(THOUGHT + CONTENT), {}, {THINKS, CLOSED}),
        (template(THOUGHT + CONTENT, SWITCH), {}, {THINKS, OPENED}),
        (template(THOUGHT + CONTENT, SWITCH), {"enable_thinking": False}, {CLOSED}),
        (template(THOUGHT + CONTENT, "<muse>"), {}, {THINKS, OPENED}),
        (template(CONTENT), {}, {CLOSED}),
    ],
)
def test_a_response_waits_for_the_reasoning(source, variables, accepted):
    format = ChatFormat.from_template(source, **variables)
    grammar = format.grammar(response=list[int])
    assert set(filter(grammar.accepts, [THINKS, OPENED, CLOSED])) == accepted
    for text in accepted:
        assert format.parse(text) == Message("Hm." * (text != CLOSED), "[1]")


def test_reasoning_that_the_history_never_shows():
    format = ChatFormat.from_template(template(DROPS_REASONING, "<thinking>\n"))
    assert format.parse("Hm.</thinking>Yes") == Message("Hm.", "Yes")
    assert not format.grammar(response=int).accepts("1")


@pytest.mark.parametrize(
    ("style", "prompt", "state"),
    [
        ("tags", "<|say|><muse>\n", "opened"),
        ("tags", "<|say|><muse></muse>", "closed"),
        ("tags", "<muse><|over|><|from|>assistant<|say|>", "optional"),
        ("channels", "?<|over|><|from|>assistant<|say|>", "optional"),
    ],
)
def test_the_rendered_prompt_has_the_last_word(style, prompt, state):
    format = after_prompt(ChatFormat.from_template(TEMPLATES[style]), prompt)
    assert layout_in(format).state == state


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{% if %}", "not valid Jinja"),
        ("{{ raise_exception('Audio only') }}", "Audio only"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        (template(CONTENT, "Well, "), "the template's prompt has .*Well"),
        (template(CONTENT + each_call("<use>{{ name }}</use>")), "leaves out the arguments"),
        (template(CONTENT + each_call("<use>" + JSON)), "does not write a name"),
        (
            template(CONTENT + each_call("<use {{ name }} {{ loop.length }}>" + JSON)),
            "one call as .* but several as",
        ),
        (
            template(
                CONTENT
                + each_call("<use {{ name }}>{{ arguments | tojson | replace('true', 'yes') }}")
            ),
            "refuses the template's own rendering.*yes",
        ),
        (
            template(
                CONTENT
                + each_call("<use {{ name }}>" + each_argument("<a {{ key }}>{{ value | e }}</a>"))
            ),
            "escapes the string",
        ),
    ],
)
def test_what_cannot_be_derived_raises(source, message):
    with pytest.raises(GrammarError, match=message):
        ChatFormat.from_template(source)


@pytest.mark.parametrize("calls", ["", each_call("<use>{{ name }}</use>")])
def test_without_usable_calls_only_tools_raise(calls):
    format = format_of(template(THOUGHT + CONTENT + calls), {}, None)
    assert format.grammar(response=list[int]).accepts(THINKS)
    with pytest.raises(GrammarError, match="tool calls"):
        format.grammar(TOOLS)


def test_a_format_is_derived_once_for_the_same_variables():
    first, second, other = (
        layout_in(ChatFormat.from_template(TEMPLATES["tags"], **variables))
        for variables in ({"names": ["a"]}, {"names": ["a"], "tools": TOOLS}, {"names": ["b"]})
    )
    assert first is second is not other


@pytest.mark.parametrize(
    "file", ["tekken_240911.json", "mistral_instruct_tokenizer_241114.model.v7"]
)
def test_mistral_common_has_code_for_a_template(file):
    tokenizer = mistral_tokenizer(file)
    format, vocabulary = ChatFormat.from_tokenizer(tokenizer), Vocabulary.from_tokenizer(tokenizer)
    tools, question = [definition("now", {"properties": {}})], [{"role": "user", "content": "?"}]
    call = {"id": "abc123XYZ", "type": "function", "function": {"name": "now", "arguments": {}}}
    turn = {"role": "assistant", "tool_calls": [call]}
    result = {"role": "tool", "content": "Noon", "tool_call_id": call["id"]}
    prompt, whole = (
        tokenizer.apply_chat_template(messages, tools=tools, return_dict=False)
        for messages in (question, [*question, turn, result])
    )
    tokens = whole[len(prompt) : whole.index(tokenizer.eos_token_id) + 1]
    assert all(map(Matcher(format.grammar(tools), vocabulary).advance, tokens))
