"""Every weight of a model under every scheme."""

import functools
import math
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from tqdm.auto import tqdm
from xarray import Dataset

from opviz.errors import OpError, refusal, warn, warning
from opviz.io.checkpoints import Checkpoint, checkpoint
from opviz.kernels.choice import backend, requested
from opviz.labels import TensorLike, as_list, describe, tensor, to_host
from opviz.quant.journals import Journal, Measured
from opviz.quant.measures import measure, plain, summarize
from opviz.quant.schemes import Scheme, as_matrix
from opviz.quant.selection import Selection
from opviz.quant.tables import cautions, tabulate

Weights: TypeAlias = Mapping[str, TensorLike]
Names: TypeAlias = str | Iterable[str]

DEFAULT_SCHEMES = ("int8:channel", "int4:g128", "nvfp4")


def sweep(
    weights: Weights | str | os.PathLike[str],
    schemes: Names = DEFAULT_SCHEMES,
    *,
    include: Names = (),
    exclude: Names = (),
    everything: bool = False,
    resume: str | os.PathLike[str] | None = None,
    client: Any = None,
    progress: bool = True,
) -> Dataset:
    """Quantize each weight under each scheme, slab by slab. Returns the errors over (tensor, scheme).

    `weights` is a checkpoint, its path or hub id, or any mapping of tensors. `include` and `exclude` take
    patterns such as `"*.mlp.*"`. Biases, norms and buffers are left out unless `everything` is set;
    `attrs["left_out"]` has each absent tensor's reason. `resume` names a file that keeps the results as they
    come, for a later call to go on from. With a Dask `client`, its workers read and measure the tensors.

    >>> table = sweep({"fc.weight": [[0.1, 0.6, -1.3, 7.0]]}, ["int4:channel"], progress=False)
    >>> round(table.sqnr_db.item(), 1), table.bits_per_element.item()
    (22.9, 12.0)
    """
    parsed = parse_schemes(schemes)
    weights = opened(weights)
    include, exclude = as_list(include), as_list(exclude)
    selection = Selection(include, exclude, everything, set(weights) & {*include, *exclude})
    selection.check(weights)
    left_out = {name: reason for name in weights if (reason := selection.against_name(name))}
    names = [name for name in weights if name not in left_out]

    journal = Journal(resume) if resume else None
    stamps = {name: _stamp(weights, name) for name in names} if journal else {}
    measured = _still_valid(journal, stamps) if journal else {}
    missing = {
        name: [s for s in parsed if name not in measured or s not in measured[name].figures] for name in names
    }
    wanted = {name: absent for name, absent in missing.items() if absent}

    job = _Job(parsed, selection, requested(), len(names))
    outcomes = job.run(weights, wanted) if client is None else _on_cluster(client, job, weights, wanted)
    unreadable = list(weights.unreadable.values()) if isinstance(weights, Checkpoint) else []
    done = len(names) - len(wanted)
    for outcome in tqdm(
        outcomes, "sweep", len(names), False, unit="tensor", initial=done, disable=not progress
    ):
        if isinstance(outcome, _LeftOut):
            left_out[outcome.name] = outcome.reason
            unreadable += [outcome.reason] * outcome.unreadable
            continue
        if earlier := measured.get(outcome.name):
            outcome.figures |= earlier.figures
        measured[outcome.name] = outcome
        if journal:
            outcome.stamp = stamps[outcome.name]
            journal.add(outcome)

    table = tabulate([measured[name] for name in names if name not in left_out], list(parsed), weights)
    table.attrs["left_out"] = {name: left_out[name] for name in weights if name in left_out}
    table.attrs["filters"] = asdict(selection)
    table.attrs["unreadable"] = sorted(set(unreadable))
    for caution in cautions(table):
        warn(caution)
    return table


def opened(weights: Weights | str | os.PathLike[str]) -> Weights:
    if isinstance(weights, str | os.PathLike):
        return checkpoint(weights)
    if not isinstance(weights, Mapping):
        fix = "pass a checkpoint, its path or hub id, or a dict of tensors such as model.state_dict()"
        raise refusal("weights", f"weights is a {type(weights).__name__}", fix)
    return weights


def parse_schemes(schemes: Names) -> dict[str, Scheme]:
    """By name as typed. Text may hold several names, with commas between them."""
    names = [name.strip() for name in schemes.split(",")] if isinstance(schemes, str) else as_list(schemes)
    if not names:
        raise refusal("scheme", "there are no schemes", "name one, such as 'int4:g128'")
    parsed = [Scheme.parse(name) for name in names]
    return dict(zip(names, parsed, strict=True))


class _LeftOut(NamedTuple):
    name: str
    reason: str
    unreadable: bool = False


@dataclass(frozen=True)
class _Job:
    """All that a process needs to measure its share of the tensors."""

    schemes: dict[str, Scheme]
    selection: Selection
    backend: str
    tensors: int

    def run(self, weights: Weights, wanted: dict[str, list[str]]) -> Iterator[Measured | _LeftOut]:
        for name, schemes in wanted.items():
            with backend(self.backend):
                outcome = self._measure(weights, name, schemes)
            yield outcome

    def run_all(self, weights: Weights, wanted: dict[str, list[str]]) -> list[Measured | _LeftOut]:
        return list(self.run(weights, wanted))

    def _measure(self, weights: Weights, name: str, schemes: list[str]) -> Measured | _LeftOut:
        try:
            weight = plain(weights[name])
        except OpError as refused:
            return _LeftOut(name, refused.problems[0].message)
        except (OSError, ValueError) as cause:
            return _LeftOut(name, str(cause), unreadable=True)
        if reason := self.selection.against_tensor(name, weight):
            return _LeftOut(name, reason)
        matrix = as_matrix(weight)
        recipes = [self.schemes[scheme].recipe(matrix) for scheme in schemes]
        sums = measure(matrix, recipes, size=matrix.size * self.tensors, transfer_pays=len(recipes) > 1)
        figures = {
            scheme: {key: float(value) for key, value in summarize(total, recipe, matrix.shape).items()}
            for scheme, recipe, total in zip(schemes, recipes, sums, strict=True)
        }
        dims = [str(dim) for dim in weight.dims]
        return Measured(name, dims, list(weight.shape), weight.dtype.name, matrix.sizes["in"], figures)


def _on_cluster(
    client: Any, job: _Job, weights: Weights, wanted: dict[str, list[str]]
) -> Iterator[Measured | _LeftOut]:
    """Tasks hold names, not data, so Dask can give a lost worker's tasks to another."""
    from distributed import as_completed

    names = list(wanted)
    step = min(256, math.ceil(len(names) / 256)) or 1
    futures = []
    for start in range(0, len(names), step):
        batch = {name: wanted[name] for name in names[start : start + step]}
        share = (
            weights.subset(batch)
            if isinstance(weights, Checkpoint)
            else {name: weights[name] for name in batch}
        )
        futures.append(client.submit(functools.partial(job.run_all, share, batch), pure=False))
    try:
        for future in as_completed(futures, loop=client.loop):
            yield from future.result()
    finally:
        client.cancel(futures)


def _stamp(weights: Weights, name: str) -> str:
    try:
        if isinstance(weights, Checkpoint):
            return weights.stamp(name)
        weight = tensor(weights[name])
    except (OSError, ValueError):
        return ""  # measuring it will say why
    data = np.ascontiguousarray(to_host(weight)).reshape(-1).view(np.uint8)
    return f"{describe(weight)} {zlib.crc32(data.data)}"


def _still_valid(journal: Journal, stamps: dict[str, str]) -> dict[str, Measured]:
    saved = {name: entry for name, entry in journal.read().items() if name in stamps}
    valid = {name: entry for name, entry in saved.items() if entry.stamp == stamps[name]}
    if stale := len(saved) - len(valid):
        message = f"The checkpoint has changed since {journal.path} was written"
        warn(warning("stale", message, f"measuring {stale:,} of the tensors again"))
    return valid
