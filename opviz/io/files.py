"""`load` and `save`: one tensor in a file, whose suffix gives the kind."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from xarray import DataArray

from opviz import dtypes
from opviz.errors import OpError, listing
from opviz.io import ascend, npy, raw, text
from opviz.io.atomic import replacing
from opviz.io.checkpoints import suggest_name
from opviz.io.safetensors import DTYPES as SAFETENSORS_DTYPES
from opviz.io.safetensors import SafetensorsFile
from opviz.labels import Dims, TensorLike, tensor, to_host
from opviz.layouts.conversions import stored
from opviz.layouts.declarations import Format
from opviz.layouts.placements import Placement

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
RAW_SUFFIXES = (".bin", ".raw", ".dat")
BUNDLE_SUFFIXES = (".npz", ".safetensors")
SUFFIXES = (".npy", *BUNDLE_SUFFIXES, *SEPARATORS, *RAW_SUFFIXES)
PADDING_UNKNOWN = "padding_unknown"
"""The attr of a tiled tensor that was loaded without its logical shape, so that padding counts as data."""


def load(
    path: str | os.PathLike[str],
    dtype: Any = None,
    shape: Sequence[int] | None = None,
    format: Format | None = None,
    *,
    c0: int | None = None,
    groups: int | None = None,
    origin: Format | None = None,
    dims: Dims = None,
    name: str | None = None,
) -> DataArray:
    """Read .npy, .npz, .safetensors, .csv, .tsv, .txt, an ATB dump, or raw bytes under any other suffix.

    `shape` and `dims` are the logical ones, in the order of `origin` (NCHW by default). What the file or an
    msaccucmp name says need not be given. `name` picks one tensor of several. Large files are memory-mapped.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.zeros(1536, "float16").tofile(f"{folder}/y.bin")
    ...     load(f"{folder}/y.bin", dtype="float16", shape=(20, 35), format="FRACTAL_NZ").shape
    (3, 2, 16, 16)
    """
    path = Path(path).expanduser()
    dtype = None if dtype is None else dtypes.resolve(dtype)
    with _naming(path, "read"):
        array, said = _contents(path, dtype, name)
        dtype = (dtype or said.dtype) if is_raw(path) else array.dtype
        if dtype is None:
            has = f"its {array.size} bytes have no header" if array.size else "it is empty (0 bytes)"
            raise ValueError(f"{has}; raw data needs dtype, and shape and format if it has them.")
        placed = said.placement(dtype, shape, format, c0=c0, groups=groups, origin=origin)
        if is_raw(path):
            array = raw.values(array, dtype, placed)
        elif placed and placed.slots != array.size:
            raise ValueError(raw.misfit(raw.byte_count(array.size, dtype), dtype, placed))
        if placed is None:
            return tensor(array, dims)
        x = labelled(array, placed, dims)
    guessed = shape is None and not placed.layout.plain and placed.shape != said.shape
    return x.assign_attrs({PADDING_UNKNOWN: True}) if guessed else x


def labelled(array: np.ndarray, placed: Placement, dims: Dims = None) -> DataArray:
    """The memory of `array`, labelled as this placement."""
    settings = placed.settings._asdict()
    return stored(array.ravel(), placed.format, placed.shape, origin=placed.origin, dims=dims, **settings)


def save(x: TensorLike | Mapping[str, TensorLike], path: str | os.PathLike[str]) -> None:
    """Write a tensor as it is stored, padding included. The file is replaced whole or not at all.

    The suffix is one of .npy, .npz, .safetensors, .csv, .tsv, .txt and .bin. The second and third also take
    a mapping of names to tensors.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save([[1, 2], [3, 4]], f"{folder}/x.csv")
    ...     print(Path(folder, "x.csv").read_text(), end="")
    1,2
    3,4
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    name = str(getattr(x, "name", None) or "x")
    members = x if isinstance(x, Mapping) else {name: x}
    arrays = {str(key): to_host(tensor(member)) for key, member in members.items()}
    with _naming(path, "write"), replacing(path) as scratch:
        if suffix not in SUFFIXES:
            raise ValueError(f"its suffix names no kind of file; use {listing(SUFFIXES)}.")
        if suffix == ".npz":
            npy.write_members(scratch, arrays)
        elif suffix == ".safetensors":
            _write_safetensors(scratch, arrays)
        elif isinstance(x, Mapping):
            raise ValueError(f"it holds one tensor, not a mapping; use {listing(BUNDLE_SUFFIXES)}.")
        elif suffix in SEPARATORS:
            text.write(scratch, arrays[name], SEPARATORS[suffix])
        else:
            (npy.write if suffix == ".npy" else raw.write)(scratch, arrays[name])


def is_raw(path: Path) -> bool:
    return path.suffix.lower() not in (".npy", *BUNDLE_SUFFIXES, *SEPARATORS)


def description(path: Path) -> ascend.Description:
    """What the name or the header of a file says about its data."""
    with _naming(path, "read"):
        return _description(path, _head(path))


def tensor_names(path: Path) -> list[str]:
    """Of an .npz or .safetensors file."""
    with _naming(path, "read"):
        return npy.member_names(path) if path.suffix.lower() == ".npz" else list(SafetensorsFile(path))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(ascend.HEADER_BYTES)


def _description(path: Path, head: bytes) -> ascend.Description:
    return (ascend.from_header(head) if is_raw(path) else None) or ascend.from_name(path.name)


@contextmanager
def _naming(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except ValueError as cause:
        if str(cause).startswith(str(path)):
            raise
        if isinstance(cause, OpError):
            named = (replace(problem, message=f"{path}: {problem.message}") for problem in cause.problems)
            raise OpError(*named) from None
        raise ValueError(f"Cannot {verb} {path}: {cause}") from None


def _contents(path: Path, dtype: np.dtype | None, name: str | None) -> tuple[np.ndarray, ascend.Description]:
    """The array that a file holds, or its bytes, and what its name or header says about them."""
    suffix, head = path.suffix.lower(), _head(path)
    said = _description(path, head)
    if suffix in (".pt", ".pth", ".pkl", ".pickle") or _is_pickle(head, suffix):
        raise ValueError(
            "it is a pickle, which opviz does not open because loading one can run code. If you trust it, "
            "load it with torch.load(path, weights_only=True) and pass the tensor on, or ov.save it."
        )
    if ascend.is_unconverted(path.name):
        raise ValueError("it is named like a CANN dump; convert it with msaccucmp.py convert -d FILE first.")
    if is_raw(path):
        return raw.read(path)[said.start :], said
    if not head:
        raise ValueError("it is empty (0 bytes).")
    if suffix == ".npy":
        array = npy.read(path)
    elif suffix == ".npz":
        array = npy.read_member(path, _chosen(npy.member_names(path), name))
    elif suffix == ".safetensors":
        tensors = SafetensorsFile(path)
        array = tensors[_chosen(tensors, name)]
        array = array.copy() if path.stat().st_size < raw.MAPPED_FROM else array
    else:
        array = text.read(path, dtype or dtypes.float64)
    return _retyped(array, dtype), replace(said, shape=said.shape or array.shape)


def _is_pickle(head: bytes, suffix: str) -> bool:
    """Raw data may begin with any two bytes, so it takes more than a pickle's usual mark."""
    if re.match(rb"PK\x03\x04.{26,300}data\.pkl", head, re.S):
        return True
    if suffix in (".npy", ".npz", *SEPARATORS):
        return bool(re.match(rb"\x80[\2-\5]", head))
    return bool(re.match(rb"\x80[\4\5]\x95.{3}\0{5}|\x80[\2\3](cnumpy|ctorch|\x8a\x0a|[}\]]q\0)", head, re.S))


def _chosen(names: Iterable[str], name: str | None) -> str:
    choices = dict.fromkeys(names)
    if not choices:
        raise ValueError("it holds no tensors.")
    if name is None and len(choices) == 1:
        return next(iter(choices))
    if name not in choices:
        lacks = (
            f"it holds {len(choices)} tensors and no name is given" if name is None else f"it has no {name!r}"
        )
        raise ValueError(f"{lacks}; for name, {suggest_name(name, choices)}.")
    return str(name)


def _retyped(array: np.ndarray, dtype: np.dtype | None) -> np.ndarray:
    """NumPy files hold the types of ml_dtypes as void, and people also save their bits as integers."""
    void = array.dtype.type is np.void and not array.dtype.names
    if dtype is None:
        if void and array.itemsize != 2:
            raise ValueError(f"its header does not name its {array.itemsize}-byte type; give dtype.")
        return array.view(dtypes.bfloat16) if void else tensor(array).data
    bits_of_a_float = array.dtype.kind in "iu" and dtypes.is_float(dtype) and dtype.itemsize <= 2
    if (void or bits_of_a_float) and array.itemsize == dtype.itemsize:
        return array.view(dtype)
    if array.dtype.name != dtype.name:
        fix = "leave dtype out, and cast with ov.tensor(x, dtype=...) if you need to"
        raise ValueError(f"it holds {array.dtype.name}, not {dtype.name}; {fix}.")
    return array


def _write_safetensors(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    for array in arrays.values():
        if array.dtype not in SAFETENSORS_DTYPES.values():
            raise ValueError(f"safetensors has no {array.dtype.name}; use .npy or .bin.")
    safetensors.numpy.save_file({name: np.asarray(x, order="C") for name, x in arrays.items()}, path)
