"""Numbers as short text, and how much room text takes."""

import unicodedata
from typing import Any

import numpy as np

FONTS = ("Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans")
SMALL, NORMAL, LARGE = 11, 12, 14
"""Font sizes in pixels."""


def number(value: Any, digits: int = 4) -> str:
    """A value with the digits that matter. Integers are exact.

    >>> [number(value) for value in (0.123456, -2.0, 12345.6, 3e-7, 10**9, True)]
    ['0.1235', '−2', '12346', '3e−7', '1000000000', 'True']
    """
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, float) and abs(value) >= 10**digits and abs(value) < 1e6:
        value = round(value)
    text = str(value) if isinstance(value, int) else f"{value + 0:.{digits}g}"
    for long, short in (("e+0", "e"), ("e+", "e"), ("e-0", "e-"), ("-", "−"), ("nan", "NaN"), ("inf", "∞")):
        text = text.replace(long, short)
    return text


def text_width(text: str, size: float = NORMAL) -> float:
    """An estimate in pixels, good for any of FONTS but the last."""
    return size * sum(map(_ems, text))


def shortened(text: str, room: float, size: float = NORMAL) -> str:
    """The text, with its middle left out if it needs more than `room` pixels."""
    width = text_width(text, size)
    if width <= room + 1:
        return text
    keep = max(int(len(text) * room / width) - 2, 2) // 2
    return f"{text[:keep]}…{text[-keep:]}"


def wrapped(text: str, room: float, size: float = NORMAL) -> list[str]:
    """The text as lines of at most `room` pixels."""
    lines: list[str] = []
    for paragraph in text.splitlines():
        first, *words = paragraph.split(" ")
        lines.append(first)
        for word in words:
            if text_width(f"{lines[-1]} {word}", size) <= room + 1:
                lines[-1] += f" {word}"
            else:
                lines.append(word)
    return [shortened(line, room, size) for line in lines]


def _ems(character: str) -> float:
    if character in "fijlrtI.,:;|'()[]/ ·":
        return 0.3
    if character in "mwMW%→←…" or unicodedata.east_asian_width(character) == "W":
        return 1.0
    return 0.7 if character.isupper() else 0.57
