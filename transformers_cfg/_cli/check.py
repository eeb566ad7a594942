"""`transformers-cfg check`: what is wrong with a grammar, and why a text is not in it."""

from __future__ import annotations

import argparse
import json
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from threading import Timer

from transformers_cfg._analysis.bytewise import viable_prefix
from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._readers.builtin_grammars import builtin_names, read_builtin
from transformers_cfg._readers.files import format_of, read_file
from transformers_cfg._readers.lark.lexing.settings import builtin_lexing
from transformers_cfg._tokens.vocabulary import Vocabulary

from .models import load_tokenizer
from .options import AddParser, add_grammar_options, chosen_grammar, schema_options

_PATIENCE = 2  # seconds


def add_to(add_parser: AddParser) -> None:
    parser = add_parser(
        "check",
        help="find mistakes in a grammar, or test a text against it",
        epilog="The exit status is 0 if all is well or there are only warnings, 1 if the text is "
        "not a sentence or the model can spell none, and 2 after an error.",
    )
    add_grammar_options(parser, positional=True)
    add = parser.add_argument
    add("file", nargs="?", help="a file with the text to test; - or a pipe for standard input")
    add("--text", help="the text to test")
    add(
        "--model",
        help="also say whether this model's tokenizer can spell it; "
        "with no grammar, print the model's chat format",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    given = (arguments.grammar, arguments.regex, arguments.choice or None, arguments.text)
    if arguments.model is not None and all(each is None for each in given):
        return _report_chat_format(arguments.model)
    if arguments.file is None and (arguments.regex is not None or arguments.choice):
        arguments.grammar, arguments.file = None, arguments.grammar
    if arguments.file is not None and arguments.text is not None:
        raise ValueError(f"give one text to test: either the file {arguments.file}, or --text")
    grammar, summary = _review(arguments)
    name, text = _text_to_test(arguments, grammar)
    if text is None:
        print(f"{definition_of(grammar).name}: {summary}")
    else:
        print(definition_of(grammar).explain(text, name))
    can_spell = arguments.model is None or _report_spelling(grammar, arguments.model)
    return 0 if can_spell and (text is None or grammar.accepts(text)) else 1


def _review(arguments: argparse.Namespace) -> tuple[Grammar, str]:
    from transformers_cfg._lint import review, review_text

    name, pattern, choices = arguments.grammar, arguments.regex, arguments.choice
    options = schema_options(arguments)
    is_named = name is not None and pattern is None and not choices
    if is_named and os.path.exists(name) and not os.path.isdir(name):
        found = review(read_file(name), format_of(name), Path(name), **options)
    elif is_named and name in builtin_names():
        source = read_builtin(name)
        found = review(source, format_of(source.name), lexing=builtin_lexing(name))
    elif pattern is not None and name is None and not choices:
        found = review_text(pattern, "regex")
    else:  # choices have no source to review, and anything else is an error in the arguments
        return chosen_grammar(arguments), "ok"

    counts = []
    for kind, messages in [("warning", found.warnings), ("note", found.notes)]:
        for message in messages:
            print(f"{kind}: {message}", flush=True)
        if messages:
            counts.append(f"{len(messages)} {kind}{'s' * (len(messages) > 1)}")
    if isinstance(found.grammar, GrammarError):
        raise found.grammar
    return found.grammar, "ok, with " + " and ".join(counts) if counts else "ok"


def _text_to_test(arguments: argparse.Namespace, grammar: Grammar) -> tuple[str, str | None]:
    """The name of the text to test, and the text if there is one."""
    if arguments.text is not None:
        return "<text>", arguments.text
    if arguments.file not in (None, "-"):
        name, data = arguments.file, Path(arguments.file).read_bytes()
    elif arguments.file or _input_is_redirected():
        name, data = "<stdin>", _read_input()
        if not (data or arguments.file):
            return name, None
    else:
        return "", None
    text = data.decode(json.detect_encoding(data), "surrogateescape")
    # Editors, `echo` and `generate` all end their text with a line end.
    bare = text.removesuffix("\n").removesuffix("\r") if text.endswith("\n") else text
    if grammar.accepts(text) or (
        viable_prefix(definition_of(grammar).compiled, text) == text and not grammar.accepts(bare)
    ):
        return name, text
    return name, bare


def _read_input() -> bytes:
    """Reads standard input, with a note if it has to wait: a script may leave a pipe open."""
    note = "note: waiting for a text on standard input; add < /dev/null to check the grammar alone"
    timer = Timer(_PATIENCE, print, [note], {"file": sys.stderr, "flush": True})
    timer.start()
    try:
        return sys.stdin.buffer.read()
    finally:
        timer.cancel()


def _input_is_redirected() -> bool:
    with suppress(OSError, AttributeError):  # there may be no standard input at all
        mode = os.fstat(sys.stdin.fileno()).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)
    return False


def _report_chat_format(model: str) -> int:
    from transformers_cfg._chat.format import ChatFormat

    print(ChatFormat.from_tokenizer(load_tokenizer(model)))
    return 0


def _report_spelling(grammar: Grammar, model: str) -> bool:
    from transformers_cfg._lint.spelling import spelling_report

    can_spell, report = spelling_report(grammar, Vocabulary.from_tokenizer(load_tokenizer(model)))
    print(model, report)
    return can_spell
