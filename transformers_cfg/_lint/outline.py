"""The offset of each value in a JSON text, which the `json` module does not report."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field

from transformers_cfg._readers.json_schema.report import Place

_PIECE = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]|[^\s"\[\]{},:]+')


@dataclass(slots=True, eq=False)
class Node:
    """The offset of one JSON value, and those of the values inside it."""

    offset: int  # of its key, if it has one
    is_object: bool = False
    children: dict[str, Node] = field(default_factory=dict)  # by key or by index


class Outline:
    """The tree of offsets of a text, which must be valid JSON, and its repeated keys."""

    def __init__(self, text: str) -> None:
        self.repeated: list[tuple[str, int, int]] = []  # a key, and its two offsets
        self._top = Node(0)
        around = [self._top]
        key: re.Match[str] | None = None
        for piece in _PIECE.finditer(text):
            parent = around[-1]
            if piece[0] in ("]", "}"):
                around.pop()
            elif parent.is_object and key is None:
                key = piece
            else:
                name = json.loads(key[0]) if key else str(len(parent.children))
                node, key = Node((key or piece).start(), piece[0] == "{"), None
                if name in parent.children:
                    self.repeated.append((name, parent.children[name].offset, node.offset))
                parent.children[name] = node
                if piece[0] in ("[", "{"):
                    around.append(node)

    def path_to(self, place: Place) -> list[Node]:
        """Returns the nodes on the path from the root to this place, with both ends."""
        keys: list[str | int] = []
        while place.parent:
            keys += reversed(place.keys)
            place = place.parent
        nodes = [self._top.children["0"]]
        for key in reversed(keys):
            nodes.append(nodes[-1].children[str(key)])
        return nodes

    def offset(self, place: Place) -> int:
        return self.path_to(place)[-1].offset
