"""What one block's quantizer does to any value."""

from typing import Any, NamedTuple

import numpy as np

from opviz.kernels.numpy.rounding import scales
from opviz.kernels.quantizer import SLACK, Quantizer


class Staircase(NamedTuple):
    """Values from `edges[i - 1]` up to `edges[i]` become `levels[i]`."""

    levels: np.ndarray
    edges: np.ndarray
    scale: float

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, bounds: np.ndarray, quantizer: Quantizer) -> "Staircase":
        scale, zero = scales(bounds, quantizer.grid, quantizer.scaling)
        levels = np.nan_to_num((quantizer.grid.levels - zero) * scale).astype(np.float64)  # may overflow
        lower, upper = levels[:-1], levels[1:]
        edges: Any = (lower + upper) / 2
        if quantizer.rounding in ("floor", "ceil", "trunc"):
            down = upper > 0 if quantizer.rounding == "trunc" else quantizer.rounding == "floor"
            edges = np.where(down, upper, np.nextafter(lower, np.inf))
        # Nothing is left beyond ±clip to take the levels there.
        edges = np.where(np.abs(edges) > quantizer.clip * SLACK, np.copysign(np.inf, edges), edges)
        return cls(levels, edges, float(scale))

    @property
    def zeroed(self) -> np.ndarray:
        """The two ends of the range that becomes 0."""
        at_zero = self.levels.searchsorted(0)
        return np.r_[0, self.edges, 0][at_zero : at_zero + 2]
