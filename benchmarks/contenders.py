"""Each library by its fastest route.

Making a contender sets up the vocabulary. `compile(suite, source)` returns a function that starts
a sequence, and that returns two more: one fills `mask`, and one reads a token.
"""

import json
from functools import partial

import numpy as np
from workloads import EOS, SIZE, encoding


class Contender:
    module = ""
    lazy_modules = ()  # imported beforehand, since no library is timed on its imports
    suites = ("gbnf", "schemas")

    def __init__(self):
        self.mask = np.zeros(SIZE // 32, np.int32)

    def allows(self, token):
        return self.mask[token >> 5] >> (token & 31) & 1


class Ours(Contender):
    module = "transformers_cfg"
    lazy_modules = ("transformers_cfg._readers.json_schema",)

    def __init__(self, library, token_bytes, max_new_tokens=4096, key_order="declared"):
        super().__init__()
        self.library = library
        self.vocabulary = library.Vocabulary(token_bytes, EOS)
        self.schema_options = {"whitespace": "any", "key_order": key_order}
        self.new_matcher = library.Matcher
        if max_new_tokens:  # the token budget as `generate` uses it
            from transformers_cfg._masks.matcher import matcher_with_reserve

            self.new_matcher = partial(matcher_with_reserve, max_new_tokens=max_new_tokens)

    def compile(self, suite, source):
        if suite == "gbnf":
            grammar = self.library.Grammar.from_gbnf(source)
        elif suite == "tools":
            grammar = self.library.tool_grammar(json.loads(source), **self.schema_options)
        else:
            grammar = self.library.Grammar.from_json_schema(source, **self.schema_options)

        def start():
            matcher = self.new_matcher(grammar, self.vocabulary)
            return partial(matcher.fill_bitmask, self.mask), matcher.advance

        return start


class Llguidance(Contender):
    module = "llguidance"

    def __init__(self, library, token_bytes):
        from llguidance.tiktoken import lltokenizer_from_encoding

        super().__init__()
        self.library = library
        self.tokenizer = lltokenizer_from_encoding(encoding(), n_vocab=SIZE, eos_token=EOS)

    def compile(self, suite, source):
        matcher_class = self.library.LLMatcher
        if suite == "gbnf":
            grammar = self.library.grammar_from("gbnf", source)
        else:
            grammar = matcher_class.grammar_from_json_schema(source)
        matcher = matcher_class(self.tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())

        def start():
            matcher.reset()  # keeps its lexer's caches, as ours are kept
            fill = partial(matcher.unsafe_compute_mask_ptr, self.mask.ctypes.data, self.mask.nbytes)
            return fill, matcher.consume_token

        return start


class XGrammar(Contender):
    module = "xgrammar"

    def __init__(self, library, token_bytes, dynamic):
        import torch

        super().__init__()
        self.library = library
        self.tensor = torch.from_numpy(self.mask).unsqueeze(0)
        info = library.TokenizerInfo([t or b"" for t in token_bytes], stop_token_ids=[EOS])
        self.compiler = library.GrammarCompiler(
            info, max_threads=1, enable_dynamic_compilation=dynamic
        )

    def compile(self, suite, source):
        if suite == "gbnf":
            compiled = self.compiler.compile_grammar(source)
        else:
            compiled = self.compiler.compile_json_schema(source, strict_mode=False)

        def start():
            matcher = self.library.GrammarMatcher(compiled)
            return partial(matcher.fill_next_token_bitmask, self.tensor), matcher.accept_token

        return start


class GlrMask(Contender):
    module = "glrmask"
    suites = ("schemas",)  # it does not read GBNF

    def __init__(self, library, token_bytes, strategy):
        super().__init__()
        self.library = library
        self.strategy = getattr(library.MaskStrategy, strategy)
        self.vocabulary = library.Vocab.from_id_to_bytes(
            {token: spelling for token, spelling in enumerate(token_bytes) if spelling}
        )

    def compile(self, suite, source):
        constraint = self.library.Grammar.from_json_schema(source).compile(
            self.vocabulary, mask_strategy=self.strategy
        )
        words = self.mask[: constraint.mask_len()]

        def start():
            self.state = constraint.start()
            return partial(self.state.fill_mask, words), self.state.commit_token

        return start

    def allows(self, token):
        return self.state.is_accepting() if token == EOS else super().allows(token)


CONTENDERS = {
    "ours": (Ours, {}),
    "ours-no-budget": (Ours, {"max_new_tokens": None}),
    "llguidance": (Llguidance, {}),
    "xgrammar": (XGrammar, {"dynamic": False}),
    "xgrammar-dynamic": (XGrammar, {"dynamic": True}),
    "glrmask-fast-masks": (GlrMask, {"strategy": "FAST_MASKS"}),
    "glrmask-fast-compile": (GlrMask, {"strategy": "FAST_COMPILE"}),
}
