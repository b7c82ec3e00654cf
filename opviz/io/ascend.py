"""What Ascend's tools say about a dump: msaccucmp in its name, and ATB in a header."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from opviz import dtypes
from opviz.errors import OpError, listing
from opviz.labels import spec
from opviz.layouts.conversions import fitted, misfit
from opviz.layouts.declarations import ND, Format, Layout, find
from opviz.layouts.placements import Placement

DTYPE_IDS = {
    0: "float32",
    1: "float16",
    2: "int8",
    3: "int32",
    9: "int64",
    10: "uint64",
    12: "bool",
    27: "bfloat16",
}
HEADER_BYTES = 2**14

_BIN_NAME = re.compile(r"\.(\d{1,18}(?:_\d{1,18})*)\.([a-z]\w*)\.(\w+)\.bin$", re.ASCII | re.I)
_NPY_NAME = re.compile(
    r"\.(?:in|out)put\.\d+\.(?:(\d{1,18}(?:x\d{1,18})*)|(N[DCHZ]\w*|[DH]\w*WCN|FRACTAL_\w+))\.npy$",
    re.ASCII | re.I,
)
_UNCONVERTED_NAME = re.compile(r"\.\d+\.\d+\.\d{13,}$")
_ATB_START = re.compile(rb"(\$[A-Z][\w.]{2,}|dtype|format|dims)=[ -~]*\r?\n")
_ATB_END = re.compile(rb"^\$End=[^\n]*\n", re.M | re.I)


@dataclass(frozen=True)
class Description:
    """`shape` is the shape as saved. The data begins at the byte `start`."""

    dtype: np.dtype | None = None
    shape: tuple[int, ...] | None = None
    format: str | None = None
    start: int = 0

    def placement(
        self, dtype: np.dtype, shape: Sequence[int] | None, format: Format | None, **options: Any
    ) -> Placement | None:
        """Where the elements lie, given what the user adds. None if nothing gives a shape."""
        shape = None if shape is None else spec(shape).shape
        if format is None:
            said, _ = find(self.format or "ND")
            # Dumps call a tensor of any rank NCHW.
            misnamed = said.plain and len(said.axes) != len(shape or self.shape or ())
            format = "ND" if misnamed else self.format or "ND"
        layout, _ = find(format)
        if shape is None and self.shape is not None:
            shape = _padded_shape(layout, self.shape) or self.shape
        if shape is None:
            if layout is ND:
                return None
            raise ValueError(f"{layout.name} data needs its logical shape; give shape.")
        if layout.plain:
            options["origin"] = options["origin"] or layout.name
        saved = spec(self.shape or (), dtype)
        placed = fitted(saved, format, shape, **options)
        needed = placed.storage_shape
        tiles = not layout.plain and saved.size == placed.slots and saved.shape[-2:] == needed[-2:]
        if tiles and [n for n in saved.shape if n > 1] != [n for n in needed if n > 1]:
            raise OpError(misfit(saved, placed))
        return placed


def from_name(name: str) -> Description:
    """What msaccucmp has put at the end of a file's name.

    >>> from_name("MatMul.fc.3.1.17.output.0.3_2_16_16.float16.FRACTAL_NZ.bin")
    Description(dtype=dtype('float16'), shape=(3, 2, 16, 16), format='FRACTAL_NZ', start=0)
    """
    if (found := _BIN_NAME.search(name)) and found[2].lower() in dtypes.BY_NAME:
        return Description(dtypes.resolve(found[2]), tuple(map(int, found[1].split("_"))), found[3])
    if found := _NPY_NAME.search(name):
        shape = tuple(map(int, found[1].lower().split("x"))) if found[1] else None
        return Description(shape=shape, format=found[2])
    return Description()


def is_unconverted(name: str) -> bool:
    """CANN's own dump, `{op_type}.{op_name}.{task_id}.{stream_id}.{timestamp}`, has a protobuf header."""
    return bool(_UNCONVERTED_NAME.search(name))


def from_header(head: bytes) -> Description | None:
    """An ATB dump's lines of `key=value`, or None if the file does not begin with one."""
    if not _ATB_START.match(head):
        return None
    end = _ATB_END.search(head)
    if not end:
        raise ValueError("it begins like an ATB dump, but its header has no $End line; copy it again.")
    lines = head[: end.start()].decode("ascii", "replace").splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    for key, pattern in {"dtype": r"\d{1,9}", "dims": r"(\d{1,18} *(, *|$))*"}.items():
        if key not in fields or not re.fullmatch(pattern, fields[key]):
            line = f"has {key}={fields[key][:40]!r}" if key in fields else f"has no {key} line"
            raise ValueError(f"its ATB header {line}, where whole numbers are needed; dump it again.")
    if int(fields["dtype"]) not in DTYPE_IDS:
        known = listing((f"{number} ({name})" for number, name in DTYPE_IDS.items()), "and")
        raise ValueError(f"its ATB header has dtype={fields['dtype']}; opviz reads {known}.")
    shape = tuple(map(int, re.findall(r"\d+", fields["dims"])))
    return Description(
        dtypes.resolve(DTYPE_IDS[int(fields["dtype"])]), shape, fields.get("format"), end.end()
    )


def _padded_shape(layout: Layout, saved: tuple[int, ...]) -> tuple[int, ...] | None:
    """The largest logical shape that is stored as `saved`, if there is one."""
    dims = layout.order.removeprefix("g*").split()
    if layout.plain or len(saved) < len(dims):
        return None
    last = dict(zip(dims, saved[-len(dims) :], strict=True))
    sizes = [math.prod(size for dim, size in last.items() if dim[0] == axis) for axis in layout.axes]
    shape = (*saved[: -len(dims)], *sizes)
    with suppress(OpError):
        return shape if fitted(spec(saved), layout.name, shape, c0=None).storage_shape == saved else None
    return None
