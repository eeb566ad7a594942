"""Takes `\\p{L}` through the parser of `re`, which does not know it.

Each property is replaced by one surrogate that the pattern does not mention. That is valid inside
and outside a class, so the replacement need not know where it is.
"""

import re

from .properties import PROPERTY

# A dash beside a property cannot make a range, so it is escaped. Two dashes are left for `re` to
# refuse, since other engines read them as a difference.
_PIECE = re.compile(
    rf"(?P<before>(?<!-)-)?\\(?P<property>{PROPERTY})(?P<after>-(?!-|\\[pP]))?|\\.", re.DOTALL
)
_MENTION = re.compile(r"[\ud800-\udfff]|\\(?:u|U0000)([dD][89a-fA-F][0-9a-fA-F]{2})")


class Placeholders:
    """A pattern with its properties replaced. `escapes` has each surrogate's escape and offset."""

    def __init__(self, pattern: str) -> None:
        self.escapes: dict[int, tuple[str, int]] = {}
        self._codes: dict[str, int] = {}
        self._shifts = [(0, 0)]  # from this offset on, the original is so much further
        self.text = pattern
        if r"\p" in pattern or r"\P" in pattern:
            taken = {int(m[1], 16) if m[1] else ord(m[0]) for m in _MENTION.finditer(pattern)}
            self._free = (code for code in range(0xD800, 0xE000) if code not in taken)
            self.text = _PIECE.sub(self._replace, pattern)

    def original_offset(self, offset: int) -> int:
        return offset + next(shift for start, shift in reversed(self._shifts) if start <= offset)

    def restored(self, message: str) -> str:
        return message.translate({code: f"\\{text}" for code, (text, _) in self.escapes.items()})

    def _replace(self, piece: re.Match[str]) -> str:
        if not (escape := piece["property"]):
            return piece[0]
        if escape not in self._codes:
            if (code := next(self._free, None)) is None:
                return piece[0]  # which `re` refuses
            self._codes[escape] = code
            self.escapes[code] = escape, piece.start("property") - 1
        before, after = (r"\-" if piece[side] else "" for side in ("before", "after"))
        replaced = before + chr(self._codes[escape]) + after
        shift = self._shifts[-1][1] + len(piece[0]) - len(replaced)
        self._shifts.append((piece.end() - shift, shift))
        return replaced
