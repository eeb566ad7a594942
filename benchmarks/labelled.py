"""The tasks of `quality.py`: prompts with known answers, from the labelled part of the corpus.

Each data set is shuffled and halved. Methods are developed on one half, and reported on the other.
"""

import csv
import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations

from transformers_cfg import parse_tool_calls

GRANITE = "ibm-granite/granite-4.0-350m"


@dataclass
class Item:
    prompt: str | list[dict]
    is_right: Callable[[str], bool]
    tools: list[dict] | None = None
    check: Callable[[str, bool], float] | None = None  # a rule that needs no known answer
    schema: dict | None = None  # one of its own, with descriptions that the prompt lacks


@dataclass
class Task:
    """The answer to each item is one of `labels`, an instance of a schema, or tool calls."""

    model: str
    items: list[Item]
    max_new_tokens: int
    labels: list[str] | None = None
    blank: str | None = None  # the prompt with no message in it
    schema: dict | None = None
    stop: list[str] = field(default_factory=list)  # for the unconstrained model


def shuffled(rows):
    rows = list(rows)
    random.Random(0).shuffle(rows)
    return rows


# Banking77, which PolyAI labelled (Casanueva et al., 2020).


def _messages(corpus, part):
    """The texts of a part of the data set, each with its label in words."""
    with (corpus / "labelled/banking77" / f"{part}.csv").open(encoding="utf-8", newline="") as file:
        rows = shuffled(csv.DictReader(file))
    return [(row["text"].strip(), row["category"].replace("_", " ").lower()) for row in rows]


def _intent_items(corpus, prompt_for):
    return [
        Item(prompt_for(text), lambda answer, label=label: answer.strip().lower() == label)
        for text, label in _messages(corpus, "test")
    ]


def few_shot_intents(corpus):
    """A plain prompt with one example of each label. The end of its line ends an answer."""
    examples = {label: text for text, label in _messages(corpus, "train")}
    shots = "".join(f"Message: {text}\nIntent: {label}\n" for label, text in examples.items())

    def prompt_for(text):
        return f"{shots}Message: {text}\nIntent:"

    items, labels = _intent_items(corpus, prompt_for), [f" {label}\n" for label in sorted(examples)]
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return Task(model, items, 24, labels=labels, blank=prompt_for("N/A"), stop=["\n"])


def zero_shot_intents(corpus):
    """No labels in the prompt."""
    prompt_for = "What is the intent of this message to a bank? {}".format
    items = _intent_items(corpus, prompt_for)
    labels = sorted({label for _, label in _messages(corpus, "train")})
    return Task("google/flan-t5-small", items, 24, labels=labels, blank=prompt_for("N/A"))


# Restaurants-8k, which PolyAI labelled (Coope et al., 2020).

_SLOTS = ("people", "date", "time", "first_name", "last_name")
_BOOKING = {
    "type": "object",
    "properties": {slot: {"type": "string"} for slot in _SLOTS},
    "additionalProperties": False,
}


def slots(corpus):
    """The fields that a message states. A few messages that are not items serve as examples."""
    cases = _bookings(corpus)
    instruction = (
        "Extract a restaurant booking from each message as a JSON object. Its optional keys are "
        f"{', '.join(_SLOTS)}. Copy each value from the message, and leave out what it does "
        "not say."
    )
    chat = [{"role": "system", "content": instruction}]
    for slot in _SLOTS:
        text, fields = example = next(case for case in cases if slot in case[1])
        cases.remove(example)
        chat += [_turn("user", text), _turn("assistant", json.dumps(fields))]
    items = [
        Item([*chat, _turn("user", text)], partial(_has, fields), check=partial(_copied, text))
        for text, fields in cases
    ]
    return Task(GRANITE, items, 64, schema=_BOOKING)


def bare_slots(corpus):
    """The same fields with no examples. Only the schema says what they mean."""
    meanings = (
        *("How many people will come", "The day of the booking", "The time of day"),
        *("The guest's given name", "The guest's family name"),
    )
    schema = _BOOKING | {
        "description": "A restaurant booking. Copy each value from the message, and leave out "
        "what it does not say.",
        "properties": {
            slot: {"type": "string", "description": meaning}
            for slot, meaning in zip(_SLOTS, meanings, strict=True)
        },
    }
    system = _turn("system", "Extract the restaurant booking from the message.")
    items = [
        Item([system, _turn("user", text)], partial(_has, fields), schema=schema)
        for text, fields in _bookings(corpus)
    ]
    return Task(GRANITE, items, 64)


def _bookings(corpus):
    rows = json.loads((corpus / "labelled/restaurants-8k/test.json").read_bytes())
    return [_booking(row) for row in shuffled(rows) if row.get("labels")]


def _turn(role, content):
    return {"role": role, "content": content}


def _booking(row):
    text = row["userInput"]["text"]
    spans = {label["slot"]: label["valueSpan"] for label in row["labels"]}
    fields = {
        slot: text[span.get("startIndex", 0) : span["endIndex"]]
        for slot in _SLOTS
        if (span := spans.get(slot))
    }
    asked = " and ".join(row.get("context", {}).get("requestedSlots", []))
    return (f"(Asked for {asked}.) {text}" if asked else text), fields


def _copied(message, answer, is_final):
    """A weight that falls with each value that is not a part of the message, or repeats one."""
    weight = 1.0
    for value in re.findall(r':\s*"([^"]*)', answer):
        weight *= 1.0 if value in message else 0.001
        message = message.replace(value, "", 1)
    return weight


def _has(fields, answer):
    """Whether the first object in the answer has just these fields. An empty one is left out."""
    try:
        found, _ = json.JSONDecoder().raw_decode(answer, answer.index("{"))
    except ValueError:
        return False
    stated = {key: _plain(str(value)) for key, value in found.items() if value not in (None, "")}
    return stated == {key: _plain(value) for key, value in fields.items()}


# The Berkeley Function Calling Leaderboard, whose authors labelled it.

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def calls(corpus):
    """Questions with one function, with several, and with parallel calls."""
    items = []
    for kind in ("simple_python", "multiple", "parallel"):
        for question, answer in _questions(corpus, kind):
            tools = [{"type": "function", "function": _standard(f)} for f in question["function"]]
            truth = answer["ground_truth"]
            items.append(Item(question["question"][0], partial(_makes, truth), tools))
    return Task(GRANITE, shuffled(items), 256)


def arguments(corpus):
    """The arguments of a question's one function, as an object. Only the schema names them."""
    system = _turn("system", "Extract the parameters of the request as a JSON object.")
    items = []
    for question, answer in _questions(corpus, "simple_python"):
        [function], [call] = question["function"], answer["ground_truth"]
        schema = _standard(function["parameters"]) | {"additionalProperties": False}
        is_right = partial(_is_object, *call.values())
        items.append(Item([system, question["question"][0][-1]], is_right, schema=schema))
    return Task(GRANITE, shuffled(items), 128)


def _is_object(accepted, text):
    return _matches(json.loads(text), accepted)


def _questions(corpus, kind):
    questions, answers = (
        map(json.loads, (corpus / "labelled/bfcl" / name).read_bytes().splitlines())
        for name in (f"{kind}.jsonl", f"{kind}.answers.jsonl")
    )
    return zip(questions, answers, strict=True)


def _standard(value):
    """A function with JSON Schema's type names, which the peers need."""
    if not isinstance(value, dict):
        return value
    return {
        key: _TYPES.get(part, part) if key == "type" and isinstance(part, str) else _standard(part)
        for key, part in value.items()
    }


def _makes(truth, text):
    """Whether the text has the accepted calls in any order, and no other."""
    try:
        _, made = parse_tool_calls(text)
    except ValueError:
        return False
    return len(made) == len(truth) and any(
        all(
            name in accepted and _matches(arguments, accepted[name])
            for (name, arguments), accepted in zip(order, truth, strict=True)
        )
        for order in permutations(made)
    )


def _matches(value, accepted):
    """An accepted object lists the values of each key, and has "" for a key that may be absent."""
    if isinstance(value, dict) and isinstance(accepted, dict):
        return value.keys() <= accepted.keys() and all(
            any(_matches(value.get(key, ""), option) for option in options)
            for key, options in accepted.items()
        )
    if isinstance(value, list) and isinstance(accepted, list):
        return len(value) == len(accepted) and all(map(_matches, value, accepted))
    if isinstance(value, str) and isinstance(accepted, str):
        return _plain(value) == _plain(accepted)
    return value == accepted and isinstance(value, bool) == isinstance(accepted, bool)


def _plain(text):
    """A text without the case, spaces and punctuation that the leaderboard ignores."""
    return text.lower().translate(dict.fromkeys(map(ord, " ,./-_*^")))


TASKS = {
    "few-shot": few_shot_intents,
    "zero-shot": zero_shot_intents,
    "slots": slots,
    "bare-slots": bare_slots,
    "calls": calls,
    "arguments": arguments,
}
