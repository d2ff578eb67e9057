"""Showing users' text so that a terminal, a figure or Markdown takes none of it as a command."""

import re
import unicodedata

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!#{}@:]|(?<=www)\.")
_JOINERS = "\u200c\u200d"  # Invisible, but part of emoji and of Persian words.


def printable(text: str, limit: int | None = None) -> str:
    """One line of at most `limit` characters, with control characters spelled out."""
    if limit and len(text) > limit:
        text = text[: limit - 1] + "…"
    return "".join(map(_visible, text))


def _visible(character: str) -> str:
    is_control = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    if (is_control and character not in _JOINERS) or character in "\ufffe\uffff":
        return ascii(character)[1:-1]
    return character


def markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
