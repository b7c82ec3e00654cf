"""What to compare with what, given two files, two folders or a saved case."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from xarray import DataArray

from opviz.errors import listing, suggest
from opviz.io import files
from opviz.labels import Tensor
from opviz.layouts.placements import place, placement
from opviz.ops import cases
from opviz.ops.calls import Call
from opviz.ops.schema import members

_RUN = re.compile(r"(\.\d+){3,}(?=\.(in|out)put\.\d+)")
"""The task, stream and time in the name of a CANN dump, which differ between runs."""
_DESCRIPTION = re.compile(r"(\.(?:in|out)put\.\d+)\..*")


@dataclass(frozen=True)
class Reading:
    """What the user says about files that do not describe themselves."""

    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    format: str | None = None
    c0: int | None = None
    golden_dtype: str | None = None
    golden_format: str | None = None
    name: str | None = None


class Pair(NamedTuple):
    actual: DataArray
    golden: DataArray | Call
    output: str | None = None


Loaders = dict[str, Callable[[], Pair]]


def pairs(actual: Path, golden: Path | None, reading: Reading) -> Loaders:
    """A function that loads each pair, by name, so that one bad file does not stop the others."""
    for path in filter(None, (actual, golden)):
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {path}.")
    if golden is None:
        if not cases.is_case(actual):
            raise ValueError(f"{actual} is not a saved case; give the golden file or folder after it.")
        return _with_case(actual if actual.is_dir() else actual.parent, actual, reading, ("", "output_"))
    if cases.is_case(golden):
        return _with_case(actual, golden, reading, ("", "output_", "golden_"))
    if actual.is_dir() != golden.is_dir():
        raise ValueError(f"Only one of {actual} and {golden} is a folder; give two files or two folders.")
    if not golden.is_dir():
        return _of_files(golden.name, actual, golden, reading)
    dumps = _tensor_files(actual)
    loaders: dict[str, Callable[[], Pair]] = {}
    for key, path in _tensor_files(golden).items():
        if key in dumps:
            loaders |= _of_files(key, dumps[key], path, reading)
        else:
            loaders[key] = partial(_missing, f"{actual} has no file for {path}.")
    if not loaders:
        raise ValueError(f"{golden} holds no {listing(files.SUFFIXES)} file.")
    return loaders


def _tensor_files(folder: Path) -> dict[str, Path]:
    """By relative path, less the suffix and what changes between dumps, where that is unique."""
    paths = [path for path in sorted(folder.rglob("*")) if path.suffix.lower() in files.SUFFIXES]
    names = {path: path.relative_to(folder) for path in paths if path.is_file() and path.name[0] != "."}
    groups: dict[str, list[Path]] = {}
    for path, name in names.items():
        groups.setdefault(_DESCRIPTION.sub(r"\1", _RUN.sub("", name.with_suffix("").as_posix())), []).append(
            path
        )
    return {
        key if len(group) == 1 else names[path].as_posix(): path
        for key, group in groups.items()
        for path in group
    }


def _of_files(label: str, actual: Path, golden: Path, reading: Reading) -> Loaders:
    """Two files of several tensors are compared name by name."""

    def load(name: str | None) -> Pair:
        hints = {"dtype": reading.golden_dtype or reading.dtype, "format": reading.golden_format}
        if files.is_raw(golden) and not files.is_raw(actual):
            found = _load(actual, None, reading.shape, name, format=reading.format, c0=reading.c0)
            return Pair(found, _load(golden, found, reading.shape, name, **hints))
        wanted = _load(golden, None, reading.shape, name, **hints)
        return Pair(_dump(actual, wanted, reading, name), wanted)

    bundles = all(path.suffix.lower() in files.BUNDLE_SUFFIXES for path in (actual, golden))
    if bundles and reading.name is None and len(names := files.tensor_names(golden)) > 1:
        return {f"{label}:{name}": partial(load, name) for name in names}
    return {label: partial(load, reading.name)}


def _with_case(actual: Path, case: Path, reading: Reading, prefixes: tuple[str, ...]) -> Loaders:
    call = cases.load_case(case)
    outputs = members(call.infer())
    if reading.name is not None:
        if reading.name not in outputs:
            raise ValueError(f"{case} has no output {reading.name!r}; {suggest(reading.name, outputs)}.")
        outputs = {reading.name: outputs[reading.name]}

    def load(path: Path, name: str) -> Pair:
        return Pair(_dump(path, outputs[name], reading, None), call, name)

    dumps = _tensor_files(actual) if actual.is_dir() else {actual.stem: actual}
    loaders: Loaders = {}
    for name in outputs:
        stems = [prefix + cases.stem(name) for prefix in prefixes]
        if path := next((dumps[stem] for stem in stems if stem in dumps), None):
            loaders[name] = partial(load, path, name)
        elif actual.is_dir():
            loaders[name] = partial(_missing, f"{actual} has no {stems[0]}.bin, the kernel's output {name}.")
    if not loaders and len(outputs) > 1:
        raise ValueError(f"Cannot tell which output {actual} is; add --name with {listing(outputs)}.")
    return loaders or {name: partial(load, actual, name) for name in outputs}


def _dump(path: Path, like: Tensor, reading: Reading, name: str | None) -> DataArray:
    return _load(path, like, reading.shape, name, reading.dtype, format=reading.format, c0=reading.c0)


def _load(
    path: Path, like: Tensor | None, shape: Any, name: str | None, dtype: Any = None, **options: Any
) -> DataArray:
    """A file of bare bytes takes the dtype and shape of `like`. Beside a tiled one, it is stored alike."""
    options["name"] = name if path.suffix.lower() in files.BUNDLE_SUFFIXES else None
    bare = files.is_raw(path) and files.description(path).dtype is None
    dtype = dtype if files.is_raw(path) else None
    if like is not None:
        dtype = dtype or (like.dtype if bare else None)
        placed = placement(like) or place("ND", like)
        if shape is None and (options["format"] or (bare and placed.layout.plain)):
            shape = placed.shape
    return files.load(path, dtype, shape, **options)


def _missing(message: str) -> Pair:
    raise FileNotFoundError(message)
