"""Where each value of a JSON text is, which `json` does not tell."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field

from transformers_cfg._readers.json_schema.report import Place

_PIECE = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]|[^\s"\[\]{},:]+')


@dataclass(slots=True, eq=False)
class Spot:
    offset: int  # of its key, if it has one
    is_object: bool = False
    inside: dict[str, Spot] = field(default_factory=dict)  # by key or by index


class Outline:
    """The text must be valid JSON."""

    def __init__(self, text: str) -> None:
        self.repeated: list[tuple[str, int, int]] = []  # a key, and its two offsets
        self._top = Spot(0)
        around = [self._top]
        key: re.Match[str] | None = None
        for piece in _PIECE.finditer(text):
            parent = around[-1]
            if piece[0] in ("]", "}"):
                around.pop()
            elif parent.is_object and key is None:
                key = piece
            else:
                name = json.loads(key[0]) if key else str(len(parent.inside))
                spot, key = Spot((key or piece).start(), piece[0] == "{"), None
                if name in parent.inside:
                    self.repeated.append((name, parent.inside[name].offset, spot.offset))
                parent.inside[name] = spot
                if piece[0] in ("[", "{"):
                    around.append(spot)

    def way_to(self, place: Place) -> list[Spot]:
        """The document, and each value on the way from it."""
        keys: list[str | int] = []
        while place.parent:
            keys += reversed(place.keys)
            place = place.parent
        spots = [self._top.inside["0"]]
        for key in reversed(keys):
            spots.append(spots[-1].inside[str(key)])
        return spots

    def offset(self, place: Place) -> int:
        return self.way_to(place)[-1].offset
