"""Trying ways to turn the actual values into the golden ones: first on a sample, then in full."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opviz.diagnosis import places
from opviz.diagnosis.operands import Source, plain
from opviz.diagnosis.recipes import Recipe
from opviz.diagnosis.trials import FEW_BITS, MANY_BITS, Diagnosis, Trial

_MOST = 0.7
"""Of the wrong elements. A guess that puts these right may leave a wrong tile, tail or NaN behind."""
_FULL_CHECKS = 4


@dataclass(frozen=True)
class Guess:
    """`recipe` makes the golden values from `source`, if `claims` (a message for each kind) are true."""

    claims: dict[str, str]
    source: Source
    recipe: Recipe
    evidence: dict[str, Any] = field(default_factory=dict)
    free: int = 0
    """How many numbers were fitted to the data."""


def confirmed(trial: Trial, guesses: Iterable[Guess]) -> list[Diagnosis]:
    """The guesses that hold and restore the most, one of each kind, in the order given."""
    golden = trial.golden.values[trial.sample]
    wrong = trial.wrong[trial.sample]
    hopeful = []
    for guess in guesses:
        values, found = guess.recipe.sample(guess.source.values, trial.sample)
        right = trial.tolerance.passes(values, golden)
        if (found & wrong).any() and right[found & wrong].mean() >= _MOST <= right[found].mean():
            hopeful.append((not right[found].all(), -int(right.sum()), guess))
    hopeful.sort(key=lambda entry: entry[:2])

    diagnoses: list[Diagnosis] = []
    best, failures = None, 0
    for *score, guess in hopeful:
        if failures == _FULL_CHECKS or best not in (None, score):
            break
        if not any(diagnosis.kind in guess.claims for diagnosis in diagnoses):
            found_here = _checked(trial, guess)
            diagnoses += [one for one in found_here if one.kind not in [known.kind for known in diagnoses]]
            best, failures = (score, failures) if found_here else (best, failures + 1)
    return diagnoses


def _checked(trial: Trial, guess: Guess) -> list[Diagnosis]:
    golden, restored = trial.golden.values, guess.source.through(guess.recipe)
    known = guess.recipe.known()
    differs = trial.tolerance.failures(restored.values, golden)
    left, lost = differs & known, int(np.count_nonzero(differs & ~known))
    matches = int(np.count_nonzero(trial.telling & known & ~differs))
    whole = not differs.any() and guess.free <= 1
    evident = whole and (guess.free or not trial.same_shape)
    if not evident and not trial.convincing(matches - guess.free, FEW_BITS if whole else MANY_BITS):
        return []
    if max(2 * np.count_nonzero(left), np.count_nonzero(differs)) > np.count_nonzero(trial.wrong):
        return []  # in smooth data, moving a bad tile elsewhere seems to mend the place that it leaves
    rest: list[Diagnosis] = []
    if left.any():
        filled = np.where(known, restored.values, golden.astype(restored.values.dtype))
        rest = places.diagnose(replace(trial, actual=plain(Source(filled, restored.code), trial.golden.dims)))
        if not rest:
            return []
    right = golden.size - int(np.count_nonzero(differs))
    proof = f"Undone, {right:,} of {golden.size:,} elements match"
    proof += f"; the other {lost:,} are not in the data." if lost and not rest else "."
    evidence = guess.evidence | {"matching": right, "lost": lost}
    found = [
        Diagnosis(kind, f"{claim} {proof}", restored.code, "undoes", evidence)
        for kind, claim in guess.claims.items()
    ]
    return found + [replace(one, message=f"After that: {one.message}") for one in rest]
