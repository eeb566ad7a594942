"""XGrammar's and llguidance's masks as a `TokenConstraint`, so that one loop decodes for all.

Each gets a task's language in its own format, with its default options.
"""

import json
from functools import partial

import numpy as np


class _Masks:
    def __init__(self, fill, advance, words):
        self._fill, self.advance, self._words = fill, advance, words

    def allowed_tokens(self):
        self._fill()
        return np.unpackbits(self._words.view(np.uint8), bitorder="little").view(np.bool_)


def _any_of(labels):
    """The labels may follow the space that SentencePiece adds, which neither peer strips itself."""
    space = "" if labels[0].startswith(" ") else '" "? '
    return f"{space}({' | '.join(map(json.dumps, labels))})"


def _call_schema(tools):
    calls = [
        {
            "type": "object",
            "properties": {"name": {"const": each["name"]}, "arguments": each["parameters"]},
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for each in (tool["function"] for tool in tools)
    ]
    return {"anyOf": calls}


class XGrammar:
    def __init__(self, tokenizer, width):
        import xgrammar

        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=width)
        if "▁the" in tokenizer.vocab:  # it would take this mark of a space for a character
            tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
            info = xgrammar.TokenizerInfo(
                tokens, xgrammar.VocabType.BYTE_FALLBACK, vocab_size=width
            )
        self._library, self._width = xgrammar, width
        self._compiler = xgrammar.GrammarCompiler(info, max_threads=1)

    def constraint(self, task, item):
        if task.labels:
            source = "root ::= " + _any_of(task.labels)
            compiled = self._compiler.compile_grammar(source)
        elif task.schema:
            compiled = self._compiler.compile_json_schema(task.schema)
        else:
            content = {"type": "json_schema", "json_schema": _call_schema(item.tools)}
            tag = {"begin": "<tool_call>\n", "content": content, "end": "\n</tool_call>"}
            tags = {"type": "tags_with_separator", "tags": [tag], "separator": "\n"}
            compiled = self._compiler.compile_structural_tag(
                {"type": "structural_tag", "format": {**tags, "at_least_one": True}}
            )
        return partial(self._start, compiled)

    def _start(self, compiled):
        matcher = self._library.GrammarMatcher(compiled)
        mask = self._library.allocate_token_bitmask(1, self._width)
        fill = partial(matcher.fill_next_token_bitmask, mask)
        return _Masks(fill, matcher.accept_token, mask[0].numpy())


class Llguidance:
    def __init__(self, tokenizer, width):
        import llguidance.hf

        self._library, self._width = llguidance, width
        self._tokenizer = llguidance.hf.from_tokenizer(tokenizer, n_vocab=width)

    def constraint(self, task, item):
        if task.labels:
            source = "start: " + _any_of(task.labels)
        elif task.schema:
            source = "start: %json " + json.dumps(task.schema)
        else:
            source = (
                'start: call ("\\n" call)*\n'
                'call: <tool_call> "\\n" body "\\n" </tool_call>\n'
                f"body: %json {json.dumps(_call_schema(item.tools))}"
            )
        return partial(self._start, source)

    def _start(self, source):
        matcher = self._library.LLMatcher(self._tokenizer, source, log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        mask = np.zeros((self._width + 31) // 32, np.int32)
        fill = partial(matcher.unsafe_compute_mask_ptr, mask.ctypes.data, mask.nbytes)
        return _Masks(fill, matcher.consume_token, mask)
