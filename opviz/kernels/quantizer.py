"""A quantizer as plain data, and what the error kernel returns.

The quantization kernels see a tensor as a stack of matrices, each cut into blocks that share a scale.
`bounds` is a float32 array (2, matrices, block rows, block columns): each block's least and greatest value.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Rounding: TypeAlias = Literal["half_even", "half_away", "floor", "ceil", "trunc"]
Block: TypeAlias = tuple[int, int]

LEAST_SCALE = 2.0**-126
GREATEST_SCALE = float(np.finfo(np.float32).max)
SLACK = 1 + 1e-6
"""A value counts as clipped only this far past its block's range, so that float noise flags no peak."""
LOW_BITS = 12
"""The bits of a float32 pattern below those that name its histogram bin."""
BINS = 2 ** (32 - LOW_BITS)


@dataclass(frozen=True)
class Integers:
    low: int
    high: int

    @functools.cached_property
    def levels(self) -> np.ndarray:
        return np.arange(self.low, self.high + 1, dtype=np.float32)


@dataclass(frozen=True)
class Floats:
    """Floats up to ±`high`. One bit of the mantissa is lost for each of `tapers` that |exponent| exceeds."""

    mantissa: int
    min_exponent: int
    high: float
    tapers: tuple[int, ...] = ()

    @property
    def low(self) -> float:
        return -self.high

    def mantissa_at(self, exponent: Any) -> Any:
        return self.mantissa - sum(abs(exponent) > taper for taper in self.tapers)

    @functools.cached_property
    def levels(self) -> np.ndarray:
        rising = [0.0]
        while rising[-1] < self.high:
            exponent = math.frexp(max(rising[-1], 2.0**self.min_exponent))[1] - 1
            rising.append(rising[-1] + 2.0 ** (exponent - self.mantissa_at(exponent)))
        return np.array([-level for level in rising[:0:-1]] + rising, np.float32)


@dataclass(frozen=True)
class Table:
    """Ascending values. The nearest is taken, and the lower on a float32 midpoint."""

    values: tuple[float, ...]

    @property
    def low(self) -> float:
        return self.values[0]

    @property
    def high(self) -> float:
        return self.values[-1]

    @functools.cached_property
    def levels(self) -> np.ndarray:
        return np.array(self.values, np.float32)

    @property
    def midpoints(self) -> np.ndarray:
        return (self.levels[:-1] + self.levels[1:]) / 2


Grid: TypeAlias = Integers | Floats | Table


@dataclass(frozen=True)
class Scaling:
    """From a block's bounds to its scale. With T the larger magnitude of the two, the rules are:

    - `peak`: T / grid.high
    - `range`: (high - low) / (grid.high - grid.low), with a zero point
    - `floor`: 2^(⌊log₂ T⌋ - ⌊log₂ grid.high⌋)
    - `rceil`: the least power of two ≥ T / grid.high
    """

    rule: Literal["peak", "range", "floor", "rceil"] = "peak"
    power2: bool = False
    """First widen each bound to a power of two."""
    stored: Floats | None = None
    """The scale is kept as `unit` times a value of this grid, `least` or more."""
    unit: float = 1.0
    least: float = 0.0


@dataclass(frozen=True)
class Quantizer:
    grid: Grid
    rounding: Rounding
    scaling: Scaling
    block: Block
    """Rows and columns that share a scale. The last blocks of a matrix may be smaller."""
    clip: float = math.inf
    """Values are clamped to ±clip before anything else."""


def block_counts(shape: tuple[int, ...], block: Block) -> tuple[int, int, int]:
    matrices, rows, columns = shape
    return matrices, -(-rows // block[0]), -(-columns // block[1])


class ErrorSums(NamedTuple):
    """Float64 totals over the elements where x is finite, with e = y - x. Those of two slabs `merge`."""

    finite: Any = 0.0
    clipped: Any = 0.0
    zeroed: Any = 0.0
    xx: Any = 0.0
    xy: Any = 0.0
    yy: Any = 0.0
    e: Any = 0.0
    clipped_ee: Any = 0.0
    zeroed_ee: Any = 0.0
    rounded_ee: Any = 0.0
    max_error: Any = 0.0
    codes: Any = 0
    """How many elements took each of the grid's levels, or 0 if that was not asked for."""

    @property
    def ee(self) -> Any:
        return self.clipped_ee + self.zeroed_ee + self.rounded_ee

    def merge(self, other: "ErrorSums") -> "ErrorSums":
        added = ErrorSums(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))
        return added._replace(max_error=np.maximum(self.max_error, other.max_error))
