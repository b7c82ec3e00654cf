"""A scheme for each tensor: choosing it, saving it and applying it."""

import json
import numbers
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from xarray import DataArray, Dataset

from opviz.errors import refusal, suggest
from opviz.io.atomic import replacing
from opviz.io.checkpoints import suggest_name
from opviz.io.versions import check_version
from opviz.io.weights import matches
from opviz.labels import tensor
from opviz.quant.knapsack import choose
from opviz.quant.schemes import Scheme
from opviz.quant.sweeps import Weights, opened
from opviz.quant.tables import FLAGGED_ROLES, checked, counted, megabytes_text

FORMAT, VERSION = "opviz plan", 1
BY_ERROR = "the sum over tensors of relative squared error, Σe² / Σx²"
BY_DAMAGE = "the sum over tensors of damage, the rise in loss with that tensor alone quantized"
SQNR_CAVEAT = "SQNR measures a tensor, not the damage to a model"
RUINOUS = 1e30
"""The cost of a scheme whose loss was NaN or infinite: taken only when nothing else fits."""


@dataclass(frozen=True)
class Choice:
    """One tensor's scheme, with the dims that it was measured by, since a state dict has none."""

    scheme: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, table: Dataset, row: int, column: int) -> "Choice":
        dims, shape = (table.variables[key].values[row] for key in ("stored_dims", "stored_shape"))
        sizes = tuple(int(size) for size in shape.split("×") if size)
        return cls(str(table.variables["scheme"].values[column]), tuple(dims.split(","))[: len(sizes)], sizes)

    def weight(self, name: str, weights: Weights) -> DataArray:
        weight = tensor(weights[name])
        if weight.shape != self.shape:
            message = f"{name!r} has shape {weight.shape}, but was measured with {self.shape}"
            raise refusal("plan", message, "pass the weights that were swept")
        return tensor(weight, self.dims).rename(name)

    def apply(self, name: str, weights: Weights) -> DataArray:
        return Scheme.parse(self.scheme).apply(self.weight(name, weights))


@dataclass(frozen=True, repr=False)
class Plan:
    """What `propose` returns: a scheme for each tensor, and what the choice minimised."""

    choices: dict[str, Choice]
    budget: float
    bits_per_element: float
    megabytes: float
    minimises: str
    cost: float
    """The value of what was minimised."""
    flagged: dict[str, str]
    """The embeddings and heads, each with its role."""

    @property
    def schemes(self) -> dict[str, str]:
        """Each tensor's scheme, by name."""
        return {name: choice.scheme for name, choice in self.choices.items()}

    def apply(self, weights: Weights | str | os.PathLike[str]) -> Mapping[str, DataArray]:
        """All the weights, those in the plan fake-quantized to float32. Each is computed when it is read."""
        weights = opened(weights)
        for name in self.choices:
            if name not in weights:
                fix = f"pass the weights that were swept, or {suggest_name(name, weights)} in the plan"
                raise refusal("plan", f"the plan has {name!r}, which the weights lack", fix)
        return _Quantized(self, weights)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=1, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes, name: object = "The text") -> "Plan":
        fields = check_version(text, FORMAT, VERSION, name)
        try:
            choices = {
                tensor_name: Choice(entry["scheme"], tuple(entry["dims"]), tuple(entry["shape"]))
                for tensor_name, entry in fields["choices"].items()
            }
            for scheme in {choice.scheme for choice in choices.values()}:
                Scheme.parse(scheme)
            budget, bits, size, cost = (
                float(fields[key]) for key in ("budget", "bits_per_element", "megabytes", "cost")
            )
            return cls(choices, budget, bits, size, fields["minimises"], cost, dict(fields["flagged"]))
        except (AttributeError, KeyError, TypeError, ValueError) as cause:
            raise ValueError(f"{name} is not a valid plan ({type(cause).__name__}: {cause}).") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan as versioned JSON."""
        with replacing(path) as scratch:
            scratch.write_text(self.to_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        """Read what `save` wrote."""
        return cls.from_json(Path(path).expanduser().read_bytes(), path)

    def __repr__(self) -> str:
        size = megabytes_text(self.megabytes)
        lines = [f"<plan: {self.bits_per_element:.3f} bits per element of {self.budget:g}, {size} MB>"]
        lines += [f"minimises {self.minimises}: {self.cost:.4g}"]
        lines += [
            f"  {scheme}: {counted(count)}" for scheme, count in Counter(self.schemes.values()).most_common()
        ]
        lines += [
            f"  ! {name} ({role}) gets {self.choices[name].scheme}"
            for name, role in list(self.flagged.items())[:8]
        ]
        if self.minimises == BY_ERROR:
            lines += [
                f"{SQNR_CAVEAT}, least of all for embeddings and heads (!): score it with ov.quant.score."
            ]
        return "\n".join(lines)


def propose(table: Dataset, bits: float, *, fixed: Mapping[str, str] | None = None) -> Plan:
    """Choose one of the sweep's schemes for each tensor, within an average of `bits` per element.

    It minimises Σ damage if `ov.quant.score` has added that to the table, and otherwise the sum over tensors
    of Σe² / Σx². `fixed`, such as `{"*.wte.weight": "int8:channel"}`, takes tensors out of the choice.

    >>> import opviz as ov
    >>> weights = {"even": np.ones((64, 64)), "uneven": np.random.default_rng(0).normal(size=(64, 64))}
    >>> propose(ov.quant.sweep(weights, ["int4", "int8"], progress=False), bits=6.1).schemes
    {'even': 'int4', 'uneven': 'int8'}
    """
    table = checked(table)
    if not isinstance(bits, numbers.Real) or not 0 < bits < np.inf:
        raise refusal("bits", f"bits is {bits!r}", "use a positive number, such as 4.5")
    if not table.sizes["tensor"]:
        raise refusal("table", "the table has no tensors", "see attrs['left_out'] for why")
    elements = int(table.elements.sum())
    sizes = (table.bits_per_element * table.elements).values.round()
    allowed = _allowed(table, fixed or {})
    least = np.where(allowed, sizes, np.inf).min(axis=1).sum()
    limit = np.floor(bits * elements + 1e-3)
    if least > limit:
        enough = np.ceil(least / elements * 1000) / 1000
        message = f"bits is {bits:g}, but the smallest plan takes {enough:g}, scales included"
        raise refusal("bits", message, f"use {enough:g} or more, or sweep a smaller scheme")
    costs = _costs(table)
    chosen = choose(sizes, np.where(allowed, costs, np.inf), limit)
    names, rows = table.tensor.values.tolist(), np.arange(len(chosen))
    total = float(sizes[rows, chosen].sum())
    return Plan(
        choices={name: Choice.of(table, row, chosen[row]) for row, name in enumerate(names)},
        budget=float(bits),
        bits_per_element=total / elements,
        megabytes=total / 8e6,
        minimises=BY_DAMAGE if "damage" in table else BY_ERROR,
        cost=float(costs[rows, chosen].sum()),
        flagged={
            name: role for name, role in zip(names, table.role.values, strict=True) if role in FLAGGED_ROLES
        },
    )


def _costs(table: Dataset) -> np.ndarray:
    if "damage" in table:
        return np.where(np.isfinite(table.damage), table.damage, RUINOUS)
    # A tensor of zeros has no SQNR, and nothing to lose.
    return np.nan_to_num(10 ** (-table.sqnr_db.values / 10), nan=0, posinf=RUINOUS)


def _allowed(table: Dataset, fixed: Mapping[str, str]) -> np.ndarray:
    names, schemes = table.tensor.values.tolist(), table.scheme.values.tolist()
    allowed = np.ones((len(names), len(schemes)), bool)
    if not isinstance(fixed, Mapping):
        raise refusal("fixed", f"fixed is {fixed!r}", "give each a scheme, as in {'fc.weight': 'int8'}")
    known = dict.fromkeys(names)
    for pattern, scheme in fixed.items():
        if scheme not in schemes:
            raise refusal("fixed", f"fixed has {scheme!r}, which was not swept", suggest(scheme, schemes))
        rows = [row for row, name in enumerate(names) if matches(name, pattern, known)]
        if not rows:
            fix = suggest_name(pattern, known)
            raise refusal("fixed", f"fixed has {pattern!r}, which matches no tensor", fix)
        allowed[rows] = np.equal(schemes, scheme)
    return allowed


class _Quantized(Mapping[str, DataArray]):
    def __init__(self, plan: Plan, weights: Weights) -> None:
        self._choices, self._weights = plan.choices, weights

    def __getitem__(self, name: str) -> DataArray:
        choice = self._choices.get(name)
        return choice.apply(name, self._weights) if choice else tensor(self._weights[name])

    def __contains__(self, name: object) -> bool:
        return name in self._weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return f"<weights: {len(self):,} tensors, {len(self._choices):,} of them quantized when read>"
