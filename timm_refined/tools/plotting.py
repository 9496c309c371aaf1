"""Figures, which need the `plot` extra."""

import io
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from .files import write_whole
from .notes import note

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def figure_class() -> "type[Figure]":
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError(
            'drawing needs matplotlib: run `pip install matplotlib`, or `pip install ".[plot]"` in a clone'
        ) from error
    return Figure


@cache
def _fonts_for(characters: frozenset[str]) -> tuple[list[str], set[str]]:
    """The installed font families that draw them, from matplotlib's own on, and the characters that none has."""
    from matplotlib import font_manager

    families, missing = [], {character for character in characters if character.isprintable()}
    regular_first = sorted(font_manager.findSystemFonts(), key=lambda path: ("regular" not in path.lower(), path))
    for path in [font_manager.findfont(font_manager.FontProperties()), *regular_first]:
        with suppress(OSError, RuntimeError):  # a font that matplotlib cannot use, such as one of bitmaps
            font = font_manager.get_font(path)
            found = {character for character in missing if font.get_char_index(ord(character))}
            if found and "lastresort" not in Path(path).name.lower():  # which has a box for everything
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= found
        if not missing:
            break
    return families, missing


def legible(names: Sequence[str], length: int) -> dict[str, str]:
    """A short label for each class name. One that no font draws, or that would equal another, gets a number."""
    labels = {}
    for name in names:
        text = "".join(character if character.isprintable() else "?" for character in name)
        labels[name] = text if len(text) <= length else f"{text[: length // 2]}…{text[-((length - 1) // 2) :]}"
    _, missing = _fonts_for(frozenset("".join(labels.values())))
    count = Counter(labels.values())
    unclear = [name for name, label in labels.items() if count[label] > 1 or not missing.isdisjoint(label)]
    for number, name in enumerate(unclear, start=1):
        labels[name] = f"#{number} {labels[name]}" if missing.isdisjoint(labels[name]) else f"#{number}"
    if unclear:
        advice = ". No font here has all their characters; install one, such as Noto Sans CJK" if missing else ""
        key = ", ".join(f"#{number} is {name}" for number, name in enumerate(unclear, start=1))
        note("in the picture, %s%s", key, advice)
    return labels


def save_figure(figure: "Figure", path: Path) -> None:
    from matplotlib.text import Text

    texts = figure.findobj(Text)
    families, _ = _fonts_for(frozenset("".join(text.get_text() for text in texts)))
    for text in texts:
        if not text.get_text().isascii():
            text.set_fontfamily(families)
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower() or "png", dpi=100)
    write_whole(path, picture.getvalue())
