"""`transformers-cfg generate`: the generated text alone goes to standard output."""

from __future__ import annotations

import argparse
import codecs
import sys
from typing import Any

from .._matcher import Matcher
from .._vocabulary import Vocabulary, token_ids
from .options import AddParser, load_grammar, temperature, whole_number


def add_to(add_parser: AddParser) -> None:
    parser = add_parser("generate", help="generate text that follows a grammar")
    add = parser.add_argument
    add("--model", required=True, help="a name on the Hugging Face Hub, or a folder")
    add("--grammar", required=True, help="a grammar file, or a built-in name such as json")
    add("--prompt", required=True, help="goes through the model's chat template, if it has one")
    add("--num-beams", type=whole_number(1), default=1, help="beam search; does not stream")
    add("--max-new-tokens", type=whole_number(1), default=256, help="default: %(default)s")
    add("--temperature", type=temperature, default=0.0, help="default: 0, the likeliest token")
    add("--seed", type=whole_number(0, 2**32 - 1), help="makes sampling repeatable")
    add("--device", default="auto", help="cpu, cuda, cuda:1, mps, ...; default: auto")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    grammar = load_grammar(arguments.grammar)  # before the slow imports, so mistakes show at once

    print(f"Loading {arguments.model} ...", file=sys.stderr)
    import transformers

    from .._processors import GrammarLogitsProcessor
    from .models import encode_prompt, load_model

    model, tokenizer = load_model(arguments.model, arguments.device)
    ends = token_ids(model.generation_config.eos_token_id) or None
    vocabulary = Vocabulary.from_tokenizer(tokenizer, ends)
    inputs = encode_prompt(model, tokenizer, arguments.prompt)
    if arguments.seed is not None:
        transformers.set_seed(arguments.seed)

    printer = _Printer(Matcher(grammar, vocabulary), vocabulary)
    streams = arguments.num_beams == 1
    output = model.generate(
        **inputs,
        logits_processor=[GrammarLogitsProcessor(grammar, vocabulary)],
        max_new_tokens=arguments.max_new_tokens,
        num_beams=arguments.num_beams,
        do_sample=arguments.temperature > 0,
        temperature=arguments.temperature or 1.0,
        eos_token_id=list(vocabulary.eos_token_ids),
        pad_token_id=vocabulary.eos_token_ids[0],
        streamer=printer if streams else None,
    )
    if not streams:
        printer.write(output[0, inputs["input_ids"].shape[1] :].tolist())
    print()
    if not printer.matcher.is_complete:
        raise ValueError("the text above is cut short; raise --max-new-tokens")
    return 0


class _Printer:
    """A streamer. It prints the very bytes that the grammar saw, which `decode` may tidy up."""

    def __init__(self, matcher: Matcher, vocabulary: Vocabulary) -> None:
        self.matcher = matcher
        self._vocabulary = vocabulary
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._prompt_seen = False

    def put(self, ids: Any) -> None:
        if self._prompt_seen:
            self.write(ids.flatten().tolist())
        self._prompt_seen = True

    def write(self, tokens: list[int]) -> None:
        for token in tokens:
            self.matcher.advance(token)
            text = self._decoder.decode(self._vocabulary._token_bytes[token] or b"")
            print(text, end="", flush=True)

    def end(self) -> None:
        pass
