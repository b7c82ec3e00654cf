"""Shrinking a matrix without losing its outliers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opviz import dtypes
from opviz.labels import to_host


def real(array: Any) -> Any:
    """The values as numbers that can be compared: narrow types widened, complex ones by magnitude."""
    return abs(array) if array.dtype.kind == "c" else dtypes.widened(array)


def pooled(rows_of: Callable[[slice], Any], height: int, step: tuple[int, int]) -> np.ndarray:
    """The value of largest magnitude in each block of `step` cells; NaN beats all.

    `rows_of` gives a band of rows at a time, on the host or on a device, and only the result is copied back.

    >>> pooled(np.array([[1, -5, 2], [3, 4, 0]]).__getitem__, 2, (2, 2))
    array([[-5.,  2.]])
    """
    highs, lows = [], []
    for top in range(0, height, step[0]):
        band = real(rows_of(slice(top, min(top + step[0], height))))
        highs.append(_in_runs(band, step[1], "max"))
        lows.append(_in_runs(band, step[1], "min"))
    high, low = np.array(highs, float), np.array(lows, float)
    return np.where(-low > high, low, high)


def _in_runs(band: Any, run: int, extreme: str) -> np.ndarray:
    line = band[0] if len(band) == 1 else getattr(band, extreme)(axis=0)
    whole = len(line) // run * run
    parts = [line[:whole].reshape(-1, run), line[whole:].reshape(1, -1)]
    return np.concatenate([to_host(getattr(part, extreme)(axis=1)) for part in parts if part.size])
