"""Finds the places of a schema in its text, which the `json` module does not report."""

from collections.abc import Iterable

from transformers_cfg._analysis.schema.instance import Instance, Value


class Outline:
    """An index of a text that `json` accepts. The offset of a member is that of its key."""

    def __init__(self, text: str) -> None:
        parsed = Instance(text, is_decoded=True)
        self._root = parsed.root
        self._members: dict[tuple[Value, str], int] = {}  # the index of each key in its object
        self.repeated: list[tuple[int, int, str]] = []  # a key's offset, its earlier one, the key
        for value in parsed.values:
            for index, key in enumerate(value.keys):
                if (earlier := self._members.get((value, key.scalar))) is not None:
                    self.repeated.append((key.start, value.keys[earlier].start, key.scalar))
                self._members[value, key.scalar] = index

    def path_to(self, keys: Iterable[str | int]) -> list[int]:
        """Returns the offsets on the path from the root along these keys, with both ends."""
        value, offsets = self._root, [self._root.start]
        for key in keys:
            index = self._members[value, str(key)] if value.keys else int(key)
            offsets.append((value.keys or value.items)[index].start)
            value = value.items[index]
        return offsets
