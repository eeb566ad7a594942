"""Parses the command line, and turns errors into one message with no traceback."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence

from . import check, choose, demo, generate, sample, serve

_COMMANDS = [generate, choose, check, sample, serve, demo]
_TEXT_OPTIONS = ("--calibrate", "--choice", "--prompt", "--regex", "--system", "--text")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="transformers-cfg", description="Grammar-constrained text generation."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.add_to(commands.add_parser)
    words = _with_texts_joined(sys.argv[1:] if argv is None else argv)
    if words and words[0] in commands.choices:  # so that a file's name may follow an option
        arguments = commands.choices[words[0]].parse_intermixed_args(words[1:])
    else:
        arguments = parser.parse_args(words)
    return report_errors(lambda: arguments.run(arguments))


def report_errors(run: Callable[[], int]) -> int:
    """The exit status of `run`, or 2 after an error."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            # Text stays as the grammar has it, in any locale and with any line ends.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            return run()
        except KeyboardInterrupt:
            return 130
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the last flush
            return 141
        except (ValueError, OSError, ImportError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 2


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # too slow to import for every command

        print(version("transformers-cfg"))
        parser.exit()


def _with_texts_joined(words: Sequence[str]) -> list[str]:
    """The arguments with `--regex -?[0-9]+` as one word, lest the value be taken for an option."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in _TEXT_OPTIONS and re.match(r"-[^-]|--[^a-z]", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
