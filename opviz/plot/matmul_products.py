"""Between TransposeBatchMatMul's tensors as they are stored, and the b, m, k and n of its plain products."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from xarray import DataArray

from opviz import layouts
from opviz.labels import Box, Index, Spec, Tensor, spec
from opviz.ops.matmul import BatchMatMul

Known: TypeAlias = Mapping[Any, int]
"""Values for some of b, m, k and n."""


class Products:
    """Tensors go by "x1", "x2", "y" and "scale". With a spec for `y`, only shapes are given back."""

    def __init__(self, semantics: BatchMatMul, y: Tensor) -> None:
        self.semantics, self.job, self.tensors = semantics, semantics.job, {**semantics.inputs, "y": y}
        self.places = semantics.places | {"y": None}
        self.sizes = dict(zip("bmkn", self.job.sizes, strict=True))

    def letters_at(self, name: str, index: Any) -> tuple[dict[str, Any], Any]:
        """Those of a stored index, whose entries may be arrays, and whether it is an element, not padding."""
        if name == "scale":
            return dict(zip("bn", divmod(index[0], self.sizes["n"]), strict=True)), True
        if name == "y":
            return dict(zip("bmn", self.semantics.coordinates(index), strict=True)), True
        place = self.places[name]
        logical, real = place.at(np.ravel_multi_index(index, place.storage_shape)) if place else (index, True)
        return dict(zip(self.semantics.letters[name], logical, strict=True)), real

    def box(self, letters: Iterable[Any], known: Known) -> Box:
        """All that agrees with `known`, along axes with these letters."""
        return tuple(range(known[a], known[a] + 1) if a in known else range(self.sizes[a]) for a in letters)

    def stored_boxes(self, name: str, known: Known) -> list[Box]:
        if name == "y":
            return [self.semantics.y_box(known["b"], *self.box("mn", known))]
        box, place = self.box(self.semantics.letters[name], known), self.places[name]
        return place.storage_boxes(box) if place else [box]

    def stored_axes(self, name: str) -> list[str]:
        """What runs along each axis of storage."""
        if name == "y" and self.job.scale:
            return ["M", "", "B N"]
        if name == "y":
            return ["F", "M", "B/F N"] if self.job.split > 1 else ["M", "B", "N"]
        outer, rows, columns = list(self.semantics.letters[name].upper())
        tiled = [outer, f"{columns}1", f"{rows}1", f"{rows}0", f"{columns}0"]
        return tiled if self.places[name] else [outer, rows, columns]

    def tiles_read(self, known: Known) -> dict[int, Index]:
        """The NZ tiles of x2 behind one element of y: their first three indices, by place in memory."""
        if not self.places["x2"] or known.keys() != set("bmn"):
            return {}
        boxes, counts = self.stored_boxes("x2", known), self.tensors["x2"].shape[:3]
        tiles = sorted((b, i, j) for box in boxes for b in box[0] for i in box[1] for j in box[2])
        return {int(np.ravel_multi_index(tile, counts)): tile for tile in tiles}

    def arranged(self, name: str, letters: str, batch: int) -> Tensor:
        """A tensor with its axes in this order. Where b is not among them, it is that one batch."""
        if isinstance(self.tensors["y"], Spec):
            return spec([self.sizes[letter] for letter in letters], self.tensors[name].dtype, list(letters))
        return self._plain[name].isel({} if "b" in letters else {"b": batch}).transpose(*letters)

    @cached_property
    def _plain(self) -> dict[str, DataArray]:
        b, m, _, n = self.job.sizes
        parts = self.tensors["y"].data.reshape(self.job.split, m, -1, n)
        plain = {"y": DataArray(parts.transpose(0, 2, 1, 3).reshape(b, m, n), dims=list("bmn"))}
        for name, letters in self.semantics.letters.items():
            x = layouts.convert(self.tensors[name], "ND") if self.places[name] else self.tensors[name]
            plain[name] = DataArray(x.data, dims=list(letters))
        return plain
