"""The output of a job: one record for each line of the input. docs/bulk.md defines the format."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

from .lines import Line

_VERSION = 1
_WAYS_ON = "give another --output, or --overwrite to start again"


class Records:
    """The output file `name`, or standard output. It is not touched until it is entered.

    `settings` is all that decides the texts. A job goes on only in a file with the same.
    """

    def __init__(self, name: str | None, settings: dict[str, Any]) -> None:
        self.done = self.failed = 0
        self._name, self._settings = name, _digest(json.dumps(settings, sort_keys=True))
        self._size = 0  # of the whole records
        self._opened = ExitStack()
        self._file: BinaryIO

    def skip_done(self, lines: Iterator[Line]) -> None:
        """Takes the lines that the file has records for. It raises if it is not this job's file."""
        if not (self._name and os.path.isfile(self._name)):
            return
        with open(self._name, "rb") as file:
            for data in file:
                if data.endswith(b"\n"):
                    self._check(data, next(lines, None))
                    self._size += len(data)
                elif not _is_torn(data):
                    raise self._not_ours()

    def __enter__(self) -> "Records":
        if self._name is None:
            self._file = sys.stdout.buffer
            return self
        self._file = self._opened.enter_context(open(self._name, "ab"))
        if self._is_file:
            self._file.truncate(self._size)  # a record that a kill has torn is written again
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened.close()

    def write(self, results: Iterable[tuple[Line, dict[str, Any]]]) -> None:
        """Appends the record of each line, and waits until they are on the disk."""
        records = [self._record(line, result) for line, result in results]
        # In ASCII, no reader can take a character such as U+2028 for the end of a line.
        data = "".join(json.dumps(record) + "\n" for record in records).encode("ascii")
        if self._is_file and os.fstat(self._file.fileno()).st_size != self._size:
            raise ValueError(f"another program has written to {self._name}; run one job at a time")
        self._file.write(data)
        self._file.flush()
        if self._is_file:
            os.fsync(self._file.fileno())
        self._size += len(data)
        self.done += len(records)
        self.failed += sum("error" in record for record in records)

    @property
    def _is_file(self) -> bool:
        """Whether it can be read again, unlike a pipe or a terminal."""
        return self._name is not None and os.path.isfile(self._name)

    def _record(self, line: Line, result: dict[str, Any]) -> dict[str, Any]:
        extra = line.other_fields()
        record = {"line": line.number, **({"id": extra.pop("id")} if "id" in extra else {})}
        job = {"version": _VERSION, "input": _digest(line.text), "settings": self._settings}
        return {**record, **result, **({"extra": extra} if extra else {}), "job": job}

    def _check(self, data: bytes, line: Line | None) -> None:
        try:
            record = json.loads(data)
            job = record["job"]
            version, source, settings = job["version"], job["input"], job["settings"]
            number = record["line"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise self._not_ours() from None
        if version != _VERSION:
            raise self._error("was written by a later release")
        if settings != self._settings:
            raise self._error("was written with another model, grammar or option")
        if line is None or (number, source) != (line.number, _digest(line.text)):
            raise self._error(f"is for another input than line {line.number if line else number}")
        self.done += 1
        self.failed += "error" in record

    def _not_ours(self) -> ValueError:
        return self._error("exists, and is not a record of this command")

    def _error(self, fault: str) -> ValueError:
        return ValueError(f"line {self.done + 1} of {self._name} {fault}; {_WAYS_ON}")


def _is_torn(data: bytes) -> bool:
    """Whether a last line with no end is the start of a record."""
    start = b'{"line": '
    return data.startswith(start) or start.startswith(data)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
