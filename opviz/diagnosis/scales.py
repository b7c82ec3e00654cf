"""The right values times a factor: one for all, or one for each channel."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from opviz.diagnosis.guesses import Guess
from opviz.diagnosis.operands import Source
from opviz.diagnosis.recipes import Recipe, Shape
from opviz.diagnosis.tolerance import as_floats
from opviz.diagnosis.trials import Trial
from opviz.errors import listing

_WRITTEN_OUT = 32
"""Factors. The line of code computes any more than these."""


def scaled(trial: Trial) -> Iterator[Guess]:
    """The guess with the fewest factors that fits a small box through some wrong elements."""
    if not trial.same_shape:
        return
    actual, golden, shape = trial.actual.values, trial.golden.values, trial.golden.shape
    side = max(4, round(4096 ** (1 / len(shape)))) if len(shape) < 8 else 2
    box = np.ix_(*(list(dict.fromkeys(indices.tolist()))[:side] for indices in trial.sample))
    channels = [axis for axis, size in enumerate(shape) if size > 1]
    for axes in itertools.chain.from_iterable(itertools.combinations(channels, n) for n in range(3)):
        others = tuple(axis for axis in range(len(shape)) if axis not in axes)
        if math.prod(shape[axis] for axis in others) < (3 if axes else 2):
            continue
        near = actual[box] / _factors(actual[box], golden[box], others)
        fits = trial.tolerance.passes(near, golden[box]) | ~np.isfinite(actual[box])
        if fits.all() and (guess := _guess(trial, axes, others)):
            yield guess
            return


def _factors(actual: np.ndarray, golden: np.ndarray, others: Shape) -> np.ndarray:
    """By least squares over the `others` axes, and 1 where the golden is all zero."""
    a, g = as_floats(actual, golden)
    finite = np.isfinite(a) & np.isfinite(g)
    a, g = (a, g) if finite.all() else (np.where(finite, a, 0), np.where(finite, g, 0))
    product, square = (np.sum(x * g, others, np.float64, keepdims=True) for x in (a, g))
    return np.where(square > 0, product / square, 1)


def _guess(trial: Trial, axes: Shape, others: Shape) -> Guess | None:
    actual, golden = trial.actual.logical, trial.golden.logical
    factors = _factors(actual.values, golden.values, others)
    off = np.abs(factors - 1) > 1.5 * trial.tolerance.rtol
    if not off.any() or not factors.all() or not np.isfinite(factors).all():
        return None
    wide = as_floats(actual.values, golden.values)[0]
    restored = wide / factors.astype(wide.dtype)
    if not axes:
        factor = factors.item()
        claim = f"Every value is {factor:.4g} times the golden"
        claim += f", that is 1 / {1 / factor:.4g}." if 0 < abs(factor) < 0.6 else "."
        divisor, evidence = f"{factor:.7g}", {"factor": factor}
    else:
        over = listing((f"axis {axis} ({trial.golden.dims[axis]})" for axis in axes), "and")
        low, high = factors[off].min(), factors[off].max()
        span = f"{low:.4g}" if high - low <= abs(low) / 200 else f"{low:.4g} to {high:.4g}"
        claim = f"Along {over}, {off.sum():,} of {off.size:,} channels are off by a factor of {span}."
        evidence = {"axes": axes, "factors": factors.squeeze(others)}
        if factors.size <= _WRITTEN_OUT or not np.isfinite(golden.values).all() or (factors == 1).any():
            divisor = f"np.reshape([{', '.join(f'{f:.7g}' for f in factors.flat)}], {factors.shape})"
        else:
            a, g = (f"{side.code}.astype(float)" for side in (actual, golden))
            divisor = f"np.average({a} / ({g} + 1e-300), {others}, {g} ** 2, keepdims=True)"
    source = Source(restored, f"({actual.code}.astype(float) / {divisor})")
    return Guess({"scale": claim}, source, Recipe.of(restored.shape), evidence, free=int(off.sum()))
