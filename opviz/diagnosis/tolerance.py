"""When an element counts as right."""

import math
from dataclasses import dataclass

import numpy as np

from opviz import dtypes
from opviz.errors import refusal
from opviz.kernels.numpy.slabs import slabs

THRESHOLDS = {
    "float64": 2**-13,
    "float32": 2**-13,
    "hf32": 2**-11,
    "float16": 2**-10,
    "bfloat16": 2**-7,
    "float8_e4m3fn": 2**-3,
    "float8_e5m2": 2**-2,
}
"""T of CANN's precision standard. It has none for float64, which takes float32's."""


@dataclass(frozen=True)
class Tolerance:
    """An element passes when |a − g| ≤ atol + rtol·|g|, or when both are NaN or the same infinity."""

    rtol: float
    atol: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value < math.inf:
                raise refusal("tolerance", f"{name} is {value}", "use a finite number, 0 or more")

    @np.errstate(all="ignore")
    def passes(self, actual: np.ndarray, golden: np.ndarray) -> np.ndarray:
        """The verdict on each element."""
        if not (self.rtol or self.atol or dtypes.is_float(actual.dtype) or dtypes.is_float(golden.dtype)):
            return dtypes.widened(actual) == dtypes.widened(golden)  # float64 cannot hold every int64
        a, g = as_floats(actual, golden)
        allowed = self.atol + self.rtol * np.abs(g)
        if np.isfinite(allowed).all():
            return np.abs(a - g) <= allowed
        return np.where(np.isfinite(g), np.abs(a - g) <= allowed, (a == g) | np.isnan(a) & np.isnan(g))

    @np.errstate(all="ignore")
    def excess(self, error: np.ndarray, golden: np.ndarray) -> np.ndarray:
        """Each error's size in tolerances, or as it is where nothing is tolerated. NaN counts as inf."""
        allowed = self.atol + self.rtol * np.abs(golden.astype(error.dtype))
        excess = np.abs(error) / np.where(allowed > 0, allowed, 1)
        return np.where(np.isnan(excess), np.inf, excess)

    def failures(self, actual: np.ndarray, golden: np.ndarray) -> np.ndarray:
        """A mask of the elements that fail, made without large temporaries."""
        wrong = np.empty(golden.shape, bool)
        for part in slabs(golden.shape):
            wrong[part] = ~self.passes(actual[part], golden[part])
        return wrong


def threshold(actual: np.dtype, golden: np.dtype) -> float:
    """T of the coarser type, or 0 for an integer result, which must be equal."""
    if actual.name not in THRESHOLDS:
        return 0.0
    return max(THRESHOLDS[actual.name], THRESHOLDS.get(golden.name, 0))


def as_floats(*arrays: np.ndarray) -> list[np.ndarray]:
    """The arrays in one float type, wide enough for their differences."""
    narrow = all(array.dtype.itemsize <= 2 for array in arrays)
    return [array.astype(np.float32 if narrow else np.float64, copy=False) for array in arrays]
