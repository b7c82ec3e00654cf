"""Converting a labelled tensor between layouts, and labelling data that is tiled already."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xarray import DataArray, Variable

from opviz import dtypes, limits
from opviz.errors import OpError, Problem, refusal
from opviz.kernels.choice import kernels_for
from opviz.labels import Dims, Spec, Tensor, TensorLike, spec, tensor_or_spec, to_host
from opviz.layouts.declarations import ND, Format, find
from opviz.layouts.nibbles import unpacked
from opviz.layouts.placements import ATTRS, Placement, place, placement

_PUT_AWAY = "logical_coords"
"""The attr for coordinates along dims that the storage does not have."""


def convert(
    x: TensorLike,
    format: Format,
    c0: int | None = None,
    *,
    groups: int | None = None,
    rows: int | None = None,
    origin: Format | None = None,
) -> Any:
    """`x` in another layout. The result remembers its logical shape and labels, so "ND" brings it back.

    A tile is `rows` (16) runs of `c0` (32 bytes of) elements. `origin` is the plain format of `x`, for dims
    that are not named n, c, h, w; the default is NCHW or NCDHW. A spec gives a spec.

    >>> nz = convert([[1, 2, 3], [4, 5, 6]], "NZ", c0=2, rows=2)
    >>> nz.dims, nz.values.ravel().tolist()
    (('n1', 'm1', 'm0', 'n0'), [1, 2, 4, 5, 3, 0, 6, 0])
    >>> convert(nz, "ND").values.tolist()
    [[1, 2, 3], [4, 5, 6]]
    """
    x = tensor_or_spec(x)
    source = placement(x)
    if source is None:
        _refuse_stale(x, format)
        source = place("ND", x, origin=origin)
    logical = Spec(source.shape, x.dtype, source.dims)
    origin = source.origin if origin is None else origin
    target = place(format, logical, c0=c0, groups=groups, rows=rows, origin=origin)
    if isinstance(x, Spec):
        return relabelled(x, source, target)
    if (size := target.slots * x.dtype.itemsize) > limits.max_result_bytes:
        message = f"{target.storage_shape} would take {size:,} bytes, past {limits.max_result_bytes:,}"
        raise refusal("size-limit", message, "convert a spec, or raise ov.limits.max_result_bytes")
    with kernels_for(x.data) as kernels:
        array = target.to_storage(kernels, source.to_logical(kernels, kernels.take(x.data)))
        result = relabelled(x, source, target, kernels.give(array))
    result.attrs["backend"] = kernels.name
    return result


def stored(
    array: TensorLike,
    format: Format,
    shape: Sequence[int],
    c0: int | None = None,
    *,
    groups: int | None = None,
    rows: int | None = None,
    origin: Format | None = None,
    dims: Dims = None,
    dtype: Any = None,
) -> Any:
    """Label data that is tiled already. `shape` and `dims` are the logical ones, in the order of `origin`.

    `array` has the storage shape, whose last dim then gives `c0`, or is flat. `dtype` reads its bytes as
    another type, such as "int4" for packed ones.

    >>> nz = stored(np.zeros((3, 2, 16, 16), "float16"), "FRACTAL_NZ", shape=(20, 35))
    >>> convert(nz, "ND").shape
    (20, 35)
    """
    x = tensor_or_spec(array)
    if dtype is not None and dtypes.resolve(dtype) != x.dtype:
        x = tensor_or_spec(_reinterpreted(to_host(x), dtypes.resolve(dtype)))
    logical = spec(shape, x.dtype, dims)
    layout, _ = find(format)
    origin = layout.name if layout.plain and origin is None else origin
    placed = fitted(x, format, logical, c0=c0, groups=groups, rows=rows, origin=origin)
    if dims is None:
        placed = replace(placed, dims=_default_dims(x, placed))
    if x.shape != placed.storage_shape and x.shape != (placed.slots,):
        raise OpError(misfit(x, placed))
    attrs = _own_attrs(x) | placed.attrs
    if isinstance(x, Spec):
        return Spec(placed.storage_shape, x.dtype, placed.storage_dims, attrs)
    same = {dim for dim, name in zip(x.dims, placed.storage_dims, strict=False) if dim == name and x.ndim > 1}
    coords = {name: coord.variable for name, coord in x.coords.items() if set(coord.dims) <= same}
    return DataArray(x.data.reshape(placed.storage_shape), coords, placed.storage_dims, x.name, attrs)


def fitted(x: Tensor, format: Format, logical: Spec, *, c0: int | None, **options: Any) -> Placement:
    """The placement of `logical`, with the C0 that the storage `x` shows unless one is given."""
    placed = place(format, logical, c0=c0, **options)
    free = c0 is None and placed.layout.uses("c0") and not placed.layout.c0 and "c0" not in find(format)[1]
    if not free or x.ndim < 2:
        return placed
    # C0 is the last dim in every built-in layout. A declared one may have it anywhere.
    trials = [place(format, logical, c0=size, **options) for size in reversed(x.shape) if size]
    return next((trial for trial in [placed, *trials] if trial.storage_shape == x.shape), placed)


def misfit(x: Tensor, placed: Placement) -> Problem:
    """The problem with storage `x` that does not have the shape of `placed`."""
    needs = f"{placed.shape} in {placed.title} is stored as {placed.storage_shape}"
    message = f"{needs}, but the data has the shape {tuple(x.shape)}"
    fix = "give the logical shape, without padding, and check the format and C0"
    if placed.format == "FRACTAL_NZ":
        return Problem("nz-storage", "error", message, fix, 161002)  # as aclnn refuses it
    return Problem("storage", "error", message, fix)


def relabelled(x: Tensor, source: Placement, target: Placement, array: Any = None) -> Any:
    """`array`, which is `x` moved from `source` to `target`, with its labels. No array gives a spec."""
    dims, attrs = target.storage_dims, _own_attrs(x) | target.attrs
    if array is None or isinstance(x, Spec):
        return Spec(target.storage_shape, x.dtype, dims, attrs)
    if source.layout.plain or placement(x) != source:
        coords = {}
    else:
        coords = {name: _from_json(**entry) for name, entry in x.attrs.get(_PUT_AWAY, {}).items()}
    coords |= {
        name: coord.variable for name, coord in x.coords.items() if set(coord.dims) <= set(source.dims)
    }
    whole = set(dims) & set(source.dims) if target.layout.plain else _whole_dims(target)
    kept = {name: v for name, v in coords.items() if set(v.dims) <= whole and name not in set(dims) - whole}
    if away := {name: _to_json(v) for name, v in coords.items() if name not in kept}:
        attrs[_PUT_AWAY] = away
    return DataArray(array, kept, dims, x.name, attrs)


def _whole_dims(placed: Placement) -> set[Hashable]:
    """The logical dims that are storage dims too."""
    named = zip(placed.storage_sizes, placed.storage_dims, strict=True)
    return {dim for axis, dim in named if axis in placed.sizes and dim in placed.dims}


def _own_attrs(x: Tensor) -> dict[str, Any]:
    ours = (*ATTRS, _PUT_AWAY) if "logical_dims" in x.attrs else ()
    return {name: value for name, value in x.attrs.items() if name not in ours}


def _to_json(coord: Variable) -> dict[str, Any]:
    values = coord.values
    data = values.astype(np.int64) if values.dtype.kind in "Mm" else values
    return {"dims": list(coord.dims), "data": data.tolist(), "dtype": str(values.dtype), "attrs": coord.attrs}


def _from_json(dims: list[str], data: list[Any], dtype: str, attrs: dict[str, Any]) -> Variable:
    # Filling an array keeps the tuples of a stacked dim whole.
    values = np.fromiter(data, object) if dtype == "object" and len(dims) == 1 else np.array(data, dtype)
    return Variable(dims, values, attrs)


def _default_dims(x: Tensor, placed: Placement) -> tuple[Hashable, ...]:
    """The letters of the plain format, or the leading dims of the storage."""
    if placed.origin != "ND":
        return tuple(placed.origin.lower())
    leading = x.dims[: max(len(placed.shape) - len(placed.layout.axes), 0)]
    dims = (*leading, *placed.dims[len(leading) :])
    return dims if x.shape == placed.storage_shape and len(set(dims)) == len(dims) else placed.dims


def _reinterpreted(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    octets = np.ascontiguousarray(array).view(np.uint8)
    if dtypes.bits(dtype) == 4:
        return unpacked(octets, dtype)
    if octets.shape[-1] % dtype.itemsize:
        message = f"a row of {octets.shape[-1]} bytes is not a whole number of {dtype.name} values"
        raise refusal("dtype", message, "check the dtype")
    return octets.view(dtype)


def _refuse_stale(x: Tensor, format: Format) -> None:
    """Handing a sliced or transposed tiled tensor back as "ND" would pass tiles off as rows."""
    if (
        "logical_shape" in x.attrs
        and find(format)[0] is ND
        and not set(x.dims) <= set(x.attrs["logical_dims"])
    ):
        was = f"{x.attrs.get('format')} of {tuple(x.attrs['logical_shape'])}"
        message = f"the tensor was {was}, but its dims or sizes have changed to {x.dims}, {x.shape}"
        raise refusal("stale-format", message, "convert it before you index it, or label it with `stored`")
