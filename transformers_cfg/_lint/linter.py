"""What the linters of all formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from transformers_cfg._definition import Definition
from transformers_cfg._errors import Source

Finding = tuple[int, str]  # an offset and a message


class Linter(ABC):
    """A search for mistakes in one source. It runs the reader, and works on what that has kept."""

    def __init__(self, source: Source, path: Path | None, **options: Any) -> None:
        self.source, self.path, self.options = source, path, options

    @abstractmethod
    def read(self) -> Definition:
        """Reads the source, as `Grammar` does. It is called once, before the other methods."""

    @abstractmethod
    def mistakes(self) -> Iterable[Finding]:
        """Finds likely mistakes in as much as was read, which may explain why `read` failed."""

    def notes(self) -> Iterable[Finding]:
        """Finds what works here, but not in other libraries."""
        return ()
