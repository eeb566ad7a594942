"""Small chat templates in the styles that models have, and the checks that any template must pass.

Their markers are made up, so that only derivation can find them.
"""

import json
import random
import re

import jsonschema

from transformers_cfg import ChatFormat
from transformers_cfg._chat.format import layout_in
from transformers_cfg._chat.template import renderer
from transformers_cfg._readers.json_schema.notation import Keywords


def template(answer, prompt="", end="<|over|>"):
    """A template that writes the assistant's message `m` as `answer`, and adds `prompt`."""
    return (
        "{% for m in messages %}<|from|>{{ m.role }}<|say|>{% if m.role != 'assistant' %}"
        "{{ m.content }}<|over|>{% else %}" + answer + end + "{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|from|>assistant<|say|>" + prompt + "{% endif %}"
    )


def each_call(call, before="", between="", after=""):
    """The part of a template that writes each call, with the variables `name` and `arguments`."""
    return (
        "{% for call in m.tool_calls %}{% set name = call.function.name %}"
        "{% set arguments = call.function.arguments %}"
        f"{{{{ {before!r} if loop.first else {between!r} }}}}{call}"
        f"{{{{ {after!r} if loop.last }}}}{{% endfor %}}"
    )


def each_argument(argument, between=""):
    return (
        "{% for key, value in arguments.items() %}"
        f"{{{{ {between!r} if not loop.first }}}}{argument}{{% endfor %}}"
    )


CONTENT = "{{ m.content or '' }}"
JSON = "{{ arguments | tojson }}"
VALUE = "{{ value if value is string else value | tojson }}"
THOUGHT = "<muse>{{ m.reasoning_content }}</muse>"
SWITCH = "<muse>{{ '</muse>' if enable_thinking is false }}"
BARE = """{% macro bare(v) %}{% if v is string %}<|q|>{{ v }}<|q|>{% elif v is mapping %}{{ '{' }}\
{% for k in v | sort %}{{ ',' if not loop.first }}{{ k }}:{{ bare(v[k]) }}{% endfor %}}\
{% elif v is sequence %}[{% for x in v %}{{ ',' if not loop.first }}{{ bare(x) }}{% endfor %}]\
{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"""
NESTED = """{% macro nest(k, v) %}~<{{ k }}>{% if v is string %}{{ v }}{% elif v is mapping %}\
{% for c in v %}{{ nest(c, v[c]) }}{% endfor %}{% elif v is sequence %}{% for x in v %}\
{{ nest('li', x) }}{% endfor %}{% else %}{{ v | tojson }}{% endif %}~</{{ k }}>{% endmacro %}"""

TEMPLATES = {
    "json": template(
        CONTENT + each_call('<use>\n{"tool": "{{ name }}", "with": ' + JSON + "}\n</use>", "\n")
    ),
    "no marker": template(
        "{% if m.tool_calls | length > 1 %}{{ raise_exception('One call only') }}{% endif %}"
        + each_call('{"tool": "{{ name }}", "with": ' + JSON + "}")
        + "{{ m.content if not m.tool_calls }}"
    ),
    "id": template(
        CONTENT
        + each_call(
            '{"f": "{{ name }}", "a": ' + JSON + ', "id": "{{ call.id[-9:] }}"}',
            "[USE][",
            ", ",
            "]",
        )
    ),
    "index": template(CONTENT + each_call("<|use|>{{ name }}#{{ loop.index }}<|with|>" + JSON)),
    "name last": template(CONTENT + each_call('<use>{"a": ' + JSON + ', "f": "{{ name }}"}</use>')),
    "arguments as text": template(
        "{{ 'all\n' + m.content if m.content }}"
        + each_call(
            "{{ '==>' if m.content and loop.first }}{{ name + '\n' + arguments }}", "", "==>"
        )
    ),
    "tags": template(
        THOUGHT
        + CONTENT
        + each_call(
            "<use={{ name }}>\n"
            + each_argument(f"<arg={{{{ key }}}}>\n{VALUE}\n</arg>\n")
            + "</use>"
        ),
        SWITCH,
    ),
    "typed tags": template(
        CONTENT
        + each_call(
            '<|use|> f="{{ name }}">'
            + each_argument(
                '<|arg|> k="{{ key }}" raw="{{ (value is string) | tojson }}">' + VALUE + "<|gra|>",
                " ",
            )
            + "<|esu|>"
        )
    ),
    "nested tags": NESTED
    + template(
        CONTENT + each_call("<use {{ name }}>" + each_argument("{{ nest(key, value) }}") + "</use>")
    ),
    "python": template(
        CONTENT
        + each_call(
            "{{ name }}(" + each_argument("{{ key }}={{ value | pprint }}", ", ") + ")",
            "<|code|>[",
            ", ",
            "]<|edoc|>",
        )
    ),
    "bare keys": BARE
    + template(CONTENT + each_call("<|use|>{{ name }}{{ bare(arguments) }}<|esu|>")),
    "channels": template(
        "{% if m.thinking %}<|to|>self: {{ m.thinking }}<|over|><|from|>assistant<|say|>{% endif %}"
        "{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
        "<|to|>tool {{ f.name }}: {{ f.arguments | tojson }}<|run|>"
        "{% else %}<|to|>user: {{ m.content }}<|done|>{% endif %}",
        end="",
    ),
}

SCHEMAS = {
    "book_room": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "enum": ["Oslo", "New York"]},
            "code": {"type": "string", "pattern": "^[0-9]{3}$"},
            "guests": {
                "type": "array",
                "items": {
                    "type": "object",
                    "properties": {"age": {"type": "integer"}, "name": {"type": "string"}},
                    "required": ["name"],
                    "additionalProperties": False,
                },
                "minItems": 1,
                "maxItems": 2,
            },
            "nights": {"type": "integer", "minimum": 1, "maximum": 30},
        },
        "required": ["city", "nights"],
    },
    "take_note": {
        "type": "object",
        "properties": {
            "text": {"type": "string", "maxLength": 40},
            "urgent": {"type": "boolean"},
            "weight": {"type": "number"},
        },
        "required": [],
    },
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "A tool.",
            "parameters": {
                **schema,
                "properties": {k: {**v, "description": k} for k, v in schema["properties"].items()},
            },
        },
    }
    for name, schema in SCHEMAS.items()
]
VALID = ("book_room", {"city": "Oslo", "nights": 2})
INVALID = [
    ("book_boat", VALID[1]),
    ("book_room", {"city": "Rome", "nights": 2}),
    ("book_room", {"city": "Oslo", "nights": 31}),
    ("book_room", {"city": "Oslo"}),
    ("book_room", {**VALID[1], "pets": 1}),
    ("book_room", {**VALID[1], "code": "12"}),
    ("book_room", {**VALID[1], "guests": [{"age": 3}]}),
]
_TEXTS = ["Ada", "true", "42", "a, b: {c}", 'say "hi"', "two\nlines", "1 < 2 & é"]


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def random_call(rng, texts):
    if rng.random() < 0.5:
        guests = [{"name": rng.choice(texts), "age": 7}, {"name": "Bo"}][: rng.randint(1, 2)]
        name, required = "book_room", {"city": rng.choice(["Oslo", "New York"]), "nights": 30}
        optional = {"code": "007", "guests": guests}
    else:
        name, required = "take_note", {}
        optional = {"text": rng.choice(texts), "urgent": rng.random() < 0.5, "weight": -1.5}
    members = [*required.items(), *(each for each in optional.items() if rng.random() < 0.6)]
    rng.shuffle(members)
    return name, dict(members)


class Speaker:
    """What a model would write if it wrote each turn just as its template renders it."""

    def __init__(self, source, **variables):
        self.format = ChatFormat.from_template(source, **variables)
        self.layout, self._render = layout_in(self.format), renderer(source)
        self._variables = {"bos_token": "<s>", "eos_token": "</s>", "tools": TOOLS, **variables}

    def render(self, *messages, prompt=False):
        variables = {**self._variables, "add_generation_prompt": prompt}
        text = self._render([{"role": "user", "content": "Go ahead"}, *messages], variables)
        return text.rpartition("Go ahead")[2]

    def says(self, *calls, content="", reasoning=""):
        as_text = calls and self.layout.calls.takes_arguments_as_text
        message = {"role": "assistant", "content": content, "reasoning_content": ""}
        if reasoning and self.layout.reasoning.key == "content":
            parts = [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": content}]
            message["content"] = parts
        elif reasoning:
            message[self.layout.reasoning.key] = reasoning
        if calls:
            message["tool_calls"] = [
                {
                    "id": f"call0000{number}",
                    "type": "function",
                    "function": {"name": name, "arguments": _json(each) if as_text else each},
                }
                for number, (name, each) in enumerate(calls)
            ]
        text = self.render(message)
        if calls and calls[0][0] not in text:  # some templates write calls only without content
            text = self.render({**message, "content": None})
        return self._until_end(self._after_prompt(text))

    def _after_prompt(self, text):
        prompt, reasoning = self.render(prompt=True), self.layout.reasoning
        if self.layout.state != "opened" and text.startswith(prompt):
            return text.removeprefix(prompt)
        if not reasoning:  # the prompt has an instruction before its last markers
            return text.partition(re.findall("<[^<>]+>", prompt)[-1])[2]
        # The prompt has markers of reasoning, which the rendering may lack.
        opening, closing = reasoning.opening.strip(), reasoning.closing.strip()
        header = prompt.rstrip().removesuffix(closing).rstrip().removesuffix(opening).rstrip()
        assert text.startswith(header)
        text = text[len(header) :].lstrip().removeprefix(opening)
        if self.layout.state == "closed":
            return text.lstrip().removeprefix(closing)
        return text if closing in text else closing + text

    def _until_end(self, text):
        """Removes the end marker, and what a template writes after the last turn."""
        plain, ends = (
            self.render({"role": "assistant", "content": "Bye", "reasoning_content": ""}),
            self.layout.ends,
        )
        text = text.removesuffix(plain.partition("Bye")[2].partition(ends[0])[2]).rstrip()
        end = next((end for end in ends if text.endswith(end)), "")
        # Some templates add an empty turn after the calls.
        return text.removesuffix(end).removesuffix(
            end + self.render(prompt=True).partition("<think>")[0]
        )


def check_renderings(speaker, rounds, most_calls=3):
    """The template's own valid calls are accepted and parsed back, and invalid ones are refused."""
    grammar, rng = speaker.format.grammar(TOOLS), random.Random(0)
    calls, reasoning = speaker.layout.calls, speaker.layout.reasoning
    # A template that quotes a string without escapes cannot write the quote itself.
    is_raw = isinstance(calls.notation, Keywords) and calls.notation.quotes
    texts = [text for text in _TEXTS if not (is_raw and '"' in text)]
    can_think = reasoning and reasoning.key and speaker.layout.state != "closed"
    for _ in range(rounds):
        made = [
            random_call(rng, texts)
            for _ in range(1 if calls.separator is None else rng.randint(1, most_calls))
        ]
        thought = rng.choice(["", "Let me see."]) if can_think else ""
        text = speaker.says(*made, reasoning=thought)
        assert grammar.accepts(text), grammar.explain(text)
        message = speaker.format.parse(text, TOOLS)
        assert (message.tool_calls, message.content) == (made, ""), text
        assert message.reasoning == (thought if thought in text else "")
    text = speaker.says(content="Hello there.")
    assert grammar.accepts(text), grammar.explain(text)
    assert speaker.format.parse(text, TOOLS).content == "Hello there."
    assert grammar.accepts(speaker.says(VALID))
    assert [call for call in INVALID if grammar.accepts(speaker.says(call))] == []


def check_samples(format, rounds):
    """Random sentences parse to valid calls, in the same way however they are cut."""
    rng = random.Random(0)
    for tool_choice in ("required", "auto"):
        grammar = format.grammar(TOOLS, tool_choice=tool_choice)
        for seed in range(rounds):
            text = grammar.sample(seed)
            message = check_calls(format, text)
            assert message.tool_calls or tool_choice == "auto", text
            check_pieces(format, text, lambda: rng.choice([1, 1, 2, 7]))


def check_calls(format, text):
    message = format.parse(text, TOOLS)
    for name, arguments in message.tool_calls:
        jsonschema.validate(arguments, {**SCHEMAS[name], "additionalProperties": False})
    return message


def check_pieces(format, text, size):
    parser, deltas, start = format.parser(TOOLS), [], 0
    while start < len(text):
        stop = start + size()
        deltas += parser.feed(text[start:stop])
        start = stop
    deltas += parser.finish()
    message, calls = format.parse(text, TOOLS), []
    assert parser.message == message, text
    for kind in ("reasoning", "content"):
        assert "".join(d.text for d in deltas if d.kind == kind) == getattr(message, kind), text
    for delta in deltas:
        if delta.kind == "call":
            calls.append([delta.text, ""])
        elif delta.kind == "arguments":
            calls[-1][1] += delta.text
    assert [(name, json.loads(arguments)) for name, arguments in calls] == message.tool_calls
