"""The Python names of release 7a45eff. Lines may be added here, but never changed or removed."""

import inspect
from functools import reduce
from importlib import import_module

# By module: each name, with its parameters if it is called.
NAMES = {
    "transformers_cfg": """
        Grammar.from_gbnf(text, start='root')
        Grammar.from_lark(text, start='start')
        Grammar.from_regex(pattern)
        Grammar.from_json_schema(schema_or_type, *, whitespace='bounded', key_order='declared', \
            additional_properties=None, strict=True, references=None)
        Grammar.from_choices(strings)
        Grammar.from_fsm(fsm)
        Grammar.from_file(path, start=None)
        Grammar.builtin(name)
        Grammar.span(text)
        Grammar.tagged(text, labels)
        Grammar.token(name_or_id)
        Grammar.free_text(*, without=None)
        Grammar.until(marker, *, max_length=None, max_tokens=None)
        Grammar.optional(self)
        Grammar.repeat(self, min=0, max=None)
        Grammar.accepts(self, text)
        Grammar.explain(self, text)
        Grammar.sample(self, seed=None)
        Grammar.__or__(self, other)
        Grammar.__ror__(self, other)
        Grammar.__add__(self, other)
        Grammar.__radd__(self, other)
        Grammar.__and__(self, other)
        Grammar.__rand__(self, other)
        Grammar.__sub__(self, other)
        Grammar.__rsub__(self, other)
        GrammarError
        Matcher(grammar, vocabulary, *, max_new_tokens=None)
        Matcher.fill_bitmask(self, out)
        Matcher.allowed_tokens(self)
        Matcher.advance(self, token_id)
        Matcher.is_complete
        Matcher.forced_text(self)
        Matcher.fork(self)
        Matcher.rollback(self, count)
        Vocabulary(token_bytes, eos_token_ids, *, special_tokens=None)
        Vocabulary.from_tokenizer(tokenizer, eos_token_ids=None)
        Vocabulary.eos_token_ids
        Vocabulary.__len__(self)
        Completion(text, token_ids, finish_reason, index=0, prompt_length=0)
        generate(model, prompt, grammar, *, tokenizer=None, max_new_tokens=256, **options)
        stream(model, prompt, grammar, *, tokenizer=None, max_new_tokens=256, **options)
        attach(model, tokenizer, *, budget=True)
        GrammarLogitsProcessor(grammar, tokenizer, *, eos_token_ids=None, prompt_length=None, \
            max_new_tokens=None)
        GrammarLogitsProcessor.__call__(self, input_ids, scores)
        GrammarLogitsProcessor.reset(self)
        GrammarLogitsProcessor.set_begin_index(self, begin_index)
        StatefulLogitsProcessor(prefix_allowed_tokens_cls, *, eos_token_ids=None, \
            prompt_length=None)
        StatefulLogitsProcessor.__call__(self, input_ids, scores)
        StatefulLogitsProcessor.reset(self)
        TokenConstraint.allowed_tokens(self)
        TokenConstraint.advance(self, token_id)
        any_of(*parts)
        all_of(*parts)
        after_thinking(grammar, *, thinking='required', delimiters=('<think>', '</think>'), \
            max_length=None, max_tokens=None)
        tool_grammar(tools, *, tool_choice='auto', parallel_tool_calls=True, \
            delimiters=('<tool_call>', '</tool_call>'), arguments_key='arguments', **options)
        parse_tool_calls(text, *, delimiters=('<tool_call>', '</tool_call>'))
        tagged_spans(output, text, labels)
        set_limits()
    """,
    "transformers_cfg.grammar_utils": """
        IncrementalGrammarConstraint(grammar_str, start_rule_name, tokenizer, trie=None, \
            homomorphism=None)
    """,
    "transformers_cfg.parser": "parse_ebnf(grammar_text)",
    "transformers_cfg.recognizer": """
        StringRecognizer(grammar_encoding, start_rule_id)
        StringRecognizer._accept_string
        StringRecognizer._accept_prefix
    """,
    "transformers_cfg.generation": "GrammarConstrainedLogitsProcessor",
    "transformers_cfg.generation.logits_process": """
        GrammarConstrainedLogitsProcessor(grammar_constraint, valid_token_start_idx=None, \
            execution_mode='full_mask', device=None, adapter='transformers')
        GrammarConstrainedLogitsProcessor.reset(self)
    """,
}
# These import their engines, so the tests of each engine check them.
ADAPTER_NAMES = {
    "transformers_cfg.adapters.transformers": "",
    "transformers_cfg.adapters.llama_cpp": """
        constrain(llama, grammar, *, budget=True)
        vocabulary_of(llama)
    """,
    "transformers_cfg.adapters.vllm": """
        GrammarLogitsProcessor.validate_params(sampling_params)
        grammar_args(grammar, *, budget=True)
        refuse_beam_search(request, call_next)
    """,
    "transformers_cfg.adapters.exllamav2": """
        GrammarFilter(model, tokenizer, grammar, *, eos_token_ids=None, max_new_tokens=None)
    """,
    "transformers_cfg.adapters.mamba": """
        constrain(model, grammar, tokenizer, *, budget=True)
        Constrained.generate(self, input_ids, max_length, **options)
    """,
}


def broken_promises(module, names):
    """The lines of `names` that a program could no longer rely on."""
    broken = []
    for line in filter(None, map(str.strip, names.splitlines())):
        name, _, parameters = line.removesuffix(")").partition("(")
        try:
            value = reduce(getattr, name.split("."), import_module(module))
        except AttributeError:
            broken.append(line)
            continue
        if "(" in line and not takes_all_calls_of(value, eval(f"lambda {parameters}: None")):
            broken.append(line)
    return broken


def takes_all_calls_of(function, released):
    """Whether each call that `released` takes means the same to `function`."""
    new = list(inspect.signature(function).parameters.values())
    for place, old in enumerate(inspect.signature(released).parameters.values()):
        is_variadic = old.kind in (old.VAR_POSITIONAL, old.VAR_KEYWORD)
        found = [p for p in new if (p.kind == old.kind if is_variadic else p.name == old.name)]
        if not found or (old.default is not old.empty and found[0].default != old.default):
            return False
        keeps_its_place = found[0].kind == old.kind and new.index(found[0]) == place
        if old.kind == old.POSITIONAL_OR_KEYWORD and not keeps_its_place:
            return False
    required = {p.name for p in new if p.default is p.empty and "VAR_" not in p.kind.name}
    return required <= set(inspect.signature(released).parameters)
