"""The steps that layouts are made of. Each says what it does to sizes, indices, boxes and data.

Axes go by name here, in dicts whose order is the order in memory. An index holds integers or arrays of them.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from opviz.kernels.plans import Tiling

Sizes: TypeAlias = dict[str, int]
Named: TypeAlias = dict[str, Any]
NamedBox: TypeAlias = dict[str, range]


class Move(NamedTuple):
    """One kernel call: `tile`, or `untile` if `undo`."""

    tiling: Tiling
    undo: bool = False

    @property
    def idle(self) -> bool:
        """It would only copy."""
        return self.tiling.padded == self.tiling.shape and list(self.tiling.order) == sorted(
            self.tiling.order
        )


@dataclass(frozen=True)
class Tile:
    """Pad, split and permute. `inner={"m": (16,)}` pads m to a multiple of 16 and splits it into m1, m0.

    An axis that `order` names whole is only padded.
    """

    before: Sizes
    inner: dict[str, tuple[int, ...]]
    order: tuple[str, ...]

    @property
    def padded(self) -> Sizes:
        units = {axis: math.prod(self.inner.get(axis, ())) for axis in self.before}
        return {axis: ceil_div(size, units[axis]) * units[axis] for axis, size in self.before.items()}

    @property
    def parts(self) -> dict[str, Sizes]:
        """The factors of each padded axis, slowest first."""
        parts = {}
        for axis, size in self.padded.items():
            inner = () if axis in self.order else self.inner[axis]
            factors = (size // math.prod(inner), *inner)
            parts[axis] = dict(zip(part_names(axis, len(factors)), factors, strict=True))
        return parts

    @property
    def split(self) -> Sizes:
        return {name: size for parts in self.parts.values() for name, size in parts.items()}

    @property
    def after(self) -> Sizes:
        split = self.split
        return {name: split[name] for name in self.order}

    def moves(self) -> list[Move]:
        factors = tuple(tuple(parts.values()) for parts in self.parts.values())
        order = tuple(map(list(self.split).index, self.order))
        return [Move(Tiling(tuple(self.before.values()), tuple(self.padded.values()), factors, order))]

    def forward(self, index: Named) -> Named:
        return {k: v for axis, parts in self.parts.items() for k, v in unravel(index[axis], parts).items()}

    def backward(self, index: Named) -> tuple[Named, Any]:
        """The index before the step, and whether it is that of an element and not of padding."""
        whole = {axis: ravel(index, parts) for axis, parts in self.parts.items()}
        real = True
        for axis, size in self.before.items():
            real = real & (whole[axis] < size)
        return whole, real

    def boxes(self, box: NamedBox) -> Iterator[NamedBox]:
        pieces = [list(_split_range(box[axis], parts)) for axis, parts in self.parts.items()]
        for choice in itertools.product(*pieces):
            yield {name: span for piece in choice for name, span in piece.items()}

    def working(self, index: Named) -> list[str]:
        after, lines = self.forward(index), []
        for axis, parts in self.parts.items():
            if len(parts) > 1:
                values = ", ".join(str(after[name]) for name in parts)
                lines.append(
                    f"{axis} = {index[axis]} = {horner(after, parts)}, so {', '.join(parts)} = {values}"
                )
        return lines


@dataclass(frozen=True)
class Merge:
    """View neighbouring axes as one, which moves no data."""

    before: Sizes
    axes: tuple[str, ...]
    name: str

    @property
    def parts(self) -> Sizes:
        return {axis: self.before[axis] for axis in self.axes}

    @property
    def after(self) -> Sizes:
        return self._merged(self.before, math.prod(self.parts.values()))

    def moves(self) -> list[Move]:
        return []

    def forward(self, index: Named) -> Named:
        return self._merged(index, ravel(index, self.parts))

    def backward(self, index: Named) -> tuple[Named, Any]:
        return index | unravel(index[self.name], self.parts), True

    def boxes(self, box: NamedBox) -> Iterator[NamedBox]:
        # The last axis that the box cuts, with the whole ones after it, makes one run.
        cut = max((i for i, axis in enumerate(self.axes) if len(box[axis]) < self.before[axis]), default=0)
        outer, run = self.axes[:cut], math.prod(len(box[axis]) for axis in self.axes[cut:])
        corner = {axis: box[axis].start for axis in self.axes}
        for values in itertools.product(*(box[axis] for axis in outer)):
            start = ravel(corner | dict(zip(outer, values, strict=True)), self.parts)
            yield self._merged(box, range(start, start + run))

    def working(self, index: Named) -> list[str]:
        return [f"{self.name} = {horner(index, self.parts)} = {ravel(index, self.parts)}"]

    def _merged(self, named: Named, value: Any) -> Named:
        entries = ((self.name, value) if axis in self.axes else (axis, named[axis]) for axis in self.before)
        return dict(entries)


@dataclass(frozen=True)
class Diagonal:
    """Cut n into `groups` blocks, and set `pack` at a time on the diagonal of an (n, c) matrix, number g."""

    before: Sizes
    groups: int
    pack: int

    @property
    def block(self) -> tuple[int, int]:
        return self.before["n"] // self.groups, self.before["c"]

    @property
    def after(self) -> Sizes:
        height, width = self.block
        others = {axis: size for axis, size in self.before.items() if axis != "n"} | {"c": self.pack * width}
        return {"g": ceil_div(self.groups, self.pack), "n": self.pack * height, **others}

    def moves(self) -> list[Move]:
        """Stack the blocks at the left of each matrix, then skew the stack.

        Padding after each block pushes the next one a block's width to the right; the excess is cropped.
        """
        (height, width), pack, after = self.block, self.pack, self.after
        _, _, *rest = after
        view: Sizes = {}
        for axis, size in self.before.items():
            view |= {"q": self.groups, "n": height} if axis == "n" else {axis: size}
        stack = Tile(view, {"q": (pack,), "c": (pack * width or 1,)}, ("q1", "q0", "n", *rest))
        band = height * math.prod(after[axis] for axis in rest)
        shift = width * math.prod(after[axis] for axis in rest[rest.index("c") + 1 :]) if pack > 1 else 0
        skew = _padding(after["g"] * pack, band, shift)
        crop = _padding(after["g"], pack * band, pack * shift)
        return [move for move in (*stack.moves(), Move(skew), Move(crop, undo=True)) if not move.idle]

    def forward(self, index: Named) -> Named:
        height, width = self.block
        group, row = divmod(index["n"], height)
        g, place = divmod(group, self.pack)
        return index | {"g": g, "n": place * height + row, "c": place * width + index["c"]}

    def backward(self, index: Named) -> tuple[Named, Any]:
        height, width = self.block
        (place, row), (across, column) = divmod(index["n"], height), divmod(index["c"], width)
        group = index["g"] * self.pack + place
        return index | {"n": group * height + row, "c": column}, (place == across) & (group < self.groups)

    def boxes(self, box: NamedBox) -> Iterator[NamedBox]:
        height, _ = self.block
        for group in range(box["n"].start // height, ceil_div(box["n"].stop, height)):
            rows = range(max(box["n"].start, group * height), min(box["n"].stop, (group + 1) * height))
            g, n, c = map(self.forward({"n": rows.start, "c": box["c"].start}).get, "gnc")
            yield box | {"g": _span(g, 1), "n": _span(n, len(rows)), "c": _span(c, len(box["c"]))}

    def working(self, index: Named) -> list[str]:
        after, group = self.forward(index), index["n"] // self.block[0]
        place = f"block {group % self.pack} on the diagonal of g = {after['g']}"
        return [f"group {group} is {place}, so n, c become {after['n']}, {after['c']}"]


Step: TypeAlias = Tile | Merge | Diagonal


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


def part_names(axis: str, count: int) -> list[str]:
    return [f"{axis}{level}" for level in reversed(range(count))] if count > 1 else [axis]


def ravel(index: Named, sizes: Sizes) -> Any:
    """The offset of an index in C order. Unlike NumPy's, it is exact for Python integers of any size."""
    offset = 0
    for axis, size in sizes.items():
        offset = offset * size + index[axis]
    return offset


def unravel(offset: Any, sizes: Sizes) -> Named:
    index = dict.fromkeys(sizes, offset)
    for slower, axis in reversed(list(itertools.pairwise(sizes))):
        index[slower], index[axis] = divmod(index[axis], sizes[axis])
    return index


def horner(index: Named, sizes: Sizes) -> str:
    """`ravel` written out.

    >>> horner({"i": "i", "j": "j", "k": 3}, {"i": 2, "j": 5, "k": 4})
    '(i·5 + j)·4 + 3'
    """
    first, *rest = sizes
    text = str(index[first])
    for position, axis in enumerate(rest):
        text = f"{f'({text})' if position else text}·{sizes[axis]} + {index[axis]}"
    return text


def _span(start: Any, length: int) -> range:
    return range(start, start + length)


def _padding(rows: int, length: int, extra: int) -> Tiling:
    return Tiling((rows, length), (rows, length + extra), ((rows,), (length + extra,)), (0, 1))


def _split_range(span: range, parts: Sizes) -> Iterator[NamedBox]:
    """A range as boxes over its factors: a partial head, a whole body and a partial tail."""
    outer, *inner = parts
    if not inner:
        yield {outer: span}
        return
    rest = {name: parts[name] for name in inner}
    unit = math.prod(rest.values())
    body_start = min(ceil_div(span.start, unit) * unit, span.stop)
    body_stop = max(span.stop // unit * unit, body_start)
    edges: Sequence[int] = (span.start, body_start, body_stop, span.stop)
    for start, stop in itertools.pairwise(edges):
        if start < stop:
            for box in _split_range(_span(start % unit, min(stop - start, unit)), rest):
                yield {outer: range(start // unit, ceil_div(stop, unit)), **box}
