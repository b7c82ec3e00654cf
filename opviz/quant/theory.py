"""What the textbook expects the mean squared error to be at a threshold T."""

import math

import numpy as np

from opviz.kernels.quantizer import Floats, Grid, Integers


def rounding_error(grid: Grid, thresholds: np.ndarray, rms: float) -> tuple[str, np.ndarray] | None:
    """The rule's name and its values, for the grids that have one."""
    match grid:
        case Integers(_, high):
            return "step²/12", (thresholds / high) ** 2 / 12
        case Floats(mantissa, tapers=()):
            decibels = 6.02 * mantissa + 13.5
            return f"{decibels:.1f} dB", np.full(len(thresholds), rms**2 / 10 ** (decibels / 10))
    return None


def normal_clipping_error(thresholds: np.ndarray, rms: float) -> np.ndarray:
    """On N(0, σ²), with t = T / σ: 2σ² [(1 + t²) Φ(−t) − t φ(t)].

    >>> normal_clipping_error(np.array([0, 2.0]), 1).round(4).tolist()
    [1.0, 0.0115]
    """
    t = thresholds / rms
    tail = np.array([math.erfc(value / math.sqrt(2)) / 2 for value in t])
    return 2 * rms**2 * ((1 + t**2) * tail - t * np.exp(-(t**2) / 2) / math.sqrt(2 * math.pi))
