"""What a hypothesis must do to be reported: account for the mismatch, by more than luck."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from opviz import dtypes
from opviz.diagnosis.metrics import Spread
from opviz.diagnosis.operands import Operand
from opviz.diagnosis.recipes import Indices
from opviz.diagnosis.tolerance import Tolerance, as_floats

SAMPLE = 128
"""A hypothesis is first tried on this many elements, and as many wrong ones."""
FEW_BITS, MANY_BITS = 8, 24
"""The evidence needed by a hypothesis that covers every element, and by one that may leave some out."""


@dataclass(frozen=True)
class Diagnosis:
    """A mistake that accounts for the mismatch.

    `code` is an expression in `np`, `ov`, `actual`, and `golden` or `call`. By its `effect`, it "undoes" the
    mistake and gives the golden values, "reproduces" the actual ones, or "isolates" the wrong elements.
    """

    kind: str
    message: str
    code: str
    effect: Literal["undoes", "reproduces", "isolates"]
    evidence: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}\n  This {self.effect} it: {self.code}"


@dataclass(frozen=True)
class Trial:
    actual: Operand
    golden: Operand
    tolerance: Tolerance
    spread: Spread
    """Of the golden values."""

    @property
    def same_shape(self) -> bool:
        return self.actual.shape == self.golden.shape

    @cached_property
    def wrong(self) -> np.ndarray:
        """With another shape, no element is right."""
        if not self.same_shape:
            return np.ones(self.golden.shape, bool)
        return self.tolerance.failures(self.actual.values, self.golden.values)

    @cached_property
    def telling(self) -> np.ndarray:
        """The wrong elements that a zero would not put right."""
        return self.wrong & (np.abs(self.golden.values) > self.tolerance.atol)

    @cached_property
    def sample(self) -> Indices:
        """Wrong elements first, then any."""
        rng = np.random.default_rng(0)
        wrong = np.flatnonzero(self.wrong)
        chosen = wrong[rng.choice(wrong.size, min(SAMPLE, wrong.size), replace=False)]
        others = rng.choice(self.wrong.size, min(SAMPLE, self.wrong.size), replace=False)
        flat = np.concatenate([chosen, others[~np.isin(others, chosen)]])
        return np.unravel_index(flat, self.golden.shape)

    @cached_property
    def bits_per_match(self) -> float:
        """How surprising one match is: −log₂ of the chance that two golden values pass for each other."""
        values = self.golden.values[self.sample]
        pairs = self.tolerance.passes(values[:, None], values[None, :])
        chance = (pairs.sum() - values.size) / max(values.size * (values.size - 1), 1)
        finest = 2**-16 if dtypes.is_float(values.dtype) else 1 / (self.spread.high - self.spread.low + 1)
        return -math.log2(min(max(chance, finest, 2 * self.tolerance.rtol), 1))

    def rescaled(self, expected: np.ndarray) -> Tolerance:
        """The tolerance for other expected values, whose size may be far from the golden's."""
        ratio = Spread.of(expected).rms / self.spread.rms if self.spread.rms else 1
        return Tolerance(self.tolerance.rtol, self.tolerance.atol * ratio)

    def convincing(self, matches: int, bits: int) -> bool:
        return matches * self.bits_per_match >= bits

    def improves(self, new: np.ndarray, target: np.ndarray, old: np.ndarray, by: float = 2) -> bool:
        """Whether `new` is far nearer `target` than `old` is, and not merely just inside the tolerance."""
        new, target, old = as_floats(new, target, old)
        finite = np.isfinite(target) & np.isfinite(old)
        return bool(by * np.abs(new - target)[finite].sum() <= np.abs(old - target)[finite].sum())
