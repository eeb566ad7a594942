"""What our server and vLLM's plugin both do for a client, who can change only the request."""

import re

from transformers_cfg._grammar import Grammar
from transformers_cfg._readers.json_schema.report import STRICT_HINT

# Each pattern is advice for a Python program, and its replacement is what a client can do.
_ADVICE = {
    re.escape(STRICT_HINT): "",
    r",( or)? pass strict=False": "",
    r", or raise the limit with transformers_cfg\.set_limits\(\w+=\.\.\.\)": "",
    r"Give its schema with references=.*": 'Put its schema in "$defs"',
    r"\. Grammar\.from_file reads a path": "",
    r"only Grammar\.from_file imports files": "write its rules into this grammar",
    r"by its text or in rules=": "by its text",
    r"give lark's Indenter as postlex=": "use %import transformers_cfg (indentation, indented)",
    r"no lexer=, no postlex= and ": "",
    r"give the grammar @[\w-]+ in rules=, and use it outside of any %lark": (
        "a request has only one grammar, so write that one's rules here"
    ),
    r"(?<=[Gg]ive one) to generate": " in the request",
    r"expected a Python function, or ": "expected ",
    r"pass tokenizer=, or an id": "give an id",
    r"Read the tag with tokenizer=.*": "Leave it out of the tag",
    r"; state a format with ChatFormat\(call=\.\.\.\)": "; leave out the tools",
    r", or give the whole prompt as a string": ", or use /v1/completions",
    r"leave out logprobs and any trace": "leave out logprobs",
    r" \(make an LLM without [\w ]+\)": "",
    r"The following `model_kwargs` are not used by the model: .{,200}pixel_values.*": (
        "this model reads no images here; send only text"
    ),
    r"\bmax_new_tokens\b": "max_tokens",
}
_EXCERPT = "    "  # begins a line that quotes the client's grammar

_GBNF_RULE = re.compile(r"^[ \t]*[\w.-]+\s*(\[[^\]\n]*\]\s*)?::=", re.MULTILINE)


def read_gbnf_or_lark(text: str) -> Grammar:
    """Reads `structured_outputs.grammar`, whose syntax the request does not name."""
    return Grammar.from_gbnf(text) if _GBNF_RULE.search(text) else Grammar.from_lark(text)


def for_a_client(error: Exception) -> str:
    """An error's message, with only the advice that a request can follow."""
    return "\n".join(map(_reworded, str(error).split("\n")))


def _reworded(line: str) -> str:
    if not line.startswith(_EXCERPT):
        for pattern, replacement in _ADVICE.items():
            line = re.sub(pattern, replacement, line)
    return line
