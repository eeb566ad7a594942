"""The grammars that the playground offers to start from."""

from typing import NamedTuple

from transformers_cfg._readers.files import Format


class Example(NamedTuple):
    format: Format
    grammar: str
    prompt: str
    test: str  # a sentence of the grammar


EXAMPLES = {
    "A person (JSON Schema)": Example(
        "schema",
        """{
  "type": "object",
  "properties": {
    "name": {"type": "string", "maxLength": 30},
    "born": {"type": "integer", "maximum": 2100},
    "field": {"enum": ["art", "music", "science"]}
  },
  "required": ["name", "born", "field"],
  "additionalProperties": false
}""",
        "Who was Marie Curie?",
        '{"name": "Ada", "born": 1815, "field": "science"}',
    ),
    "A shopping list (GBNF)": Example(
        "gbnf",
        r"""root   ::= item{3}
item   ::= "- " amount " " food "\n"
amount ::= [1-9] [0-9]{0,2} (" g" | " ml")?
food   ::= [a-z]{3,12}""",
        "What do I need to buy for pancakes?",
        "- 2 eggs\n- 250 g flour\n- 500 ml milk\n",
    ),
    "Arithmetic (Lark)": Example(
        "lark",
        """start: sum " = " NUMBER
sum: product (" + " product)*
product: atom (" * " atom)*
atom: NUMBER | "(" sum ")"
NUMBER: /[0-9]{1,4}/""",
        "I have 3 apples and buy 4 more. Write that as an equation.",
        "3 + 4 = 7",
    ),
    "A date (regex)": Example(
        "regex",
        r"[12][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])",
        "When did people first land on the Moon?",
        "1969-07-20",
    ),
    "A label (GBNF)": Example(
        "gbnf",
        'root ::= "Positive" | "Negative" | "Neutral"',
        'Is this review positive, negative or neutral? "The soup was wonderful." Answer in a word.',
        "Neutral",
    ),
    "Only emoji (GBNF)": Example(
        "gbnf",
        r"root ::= [\U0001F300-\U0001F64F]{3,6}",
        "Describe a day at the beach.",
        "🌊🌞🍦",
    ),
}
