"""The picture of a layout: the matrix beside its memory, or one step of the way, or two layouts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opviz import dtypes, limits
from opviz.errors import refusal, suggest
from opviz.kernels import numpy as definition
from opviz.labels import Index, Spec, Tensor, element_index, to_host
from opviz.layouts.declarations import Format, find
from opviz.layouts.locations import Location, location, offset_inside
from opviz.layouts.placements import Placement, place, placement
from opviz.layouts.steps import Sizes
from opviz.plot.layout_panels import FEW_TILES, Look, StageView
from opviz.plot.layout_sheets import Stages
from opviz.plot.layout_walks import sketch
from opviz.plot.lettering import number
from opviz.plot.scenes import Event, Panel, Scene

STEPS = {
    "all": ("padded", "memory"),
    "pad": ("logical", "padded"),
    "split": ("padded", "split"),
    "permute": ("split", "permuted"),
}
"""The stages before and after."""
COLORS = ("tiles", "values")


class LayoutPicture:
    """`x`, plain or tiled, in one or two placements. `pointed` is (which placement, offset)."""

    def __init__(self, x: Tensor, placements: Sequence[Placement]) -> None:
        if not placements[0].shape:
            raise refusal("rank", "a scalar has no layout to draw", "give it a dim, as in [x]")
        if (slots := max(placed.slots for placed in placements)) > limits.max_drawn_slots:
            message = f"{slots:,} slots are too many to draw, past {limits.max_drawn_slots:,}"
            raise refusal("size-limit", message, "use smaller sizes, or ask ov.layouts.locate")
        self.dtype, self.placements = x.dtype, list(placements)
        self.pointed: tuple[int, int] | None = None
        self.stages = [Stages(placed) for placed in placements]
        self._views: dict[tuple[int, str], StageView] = {}
        self.fill(x)

    def fill(self, x: Tensor) -> None:
        """Show the values of `x`. The windows stay where they are."""
        self._storage = [_storage(x, placed) for placed in self.placements]
        earlier, self._views = self._views, {}
        for key, old in earlier.items():
            view = self.view(*key).view
            view.zoom, view.rows, view.columns = old.view.zoom, old.view.rows, old.view.columns

    def stride(self, most: int) -> int:
        """Slots to a move, so that the walk has at most so many: one, a run, a tile or some tiles."""
        slots, tile = self.placements[0].slots, self.stages[0].tile_size
        units = (1, self.placements[0].storage_shape[-1], tile // 4, tile)
        return next(
            (unit for unit in units if unit and slots <= most * unit), math.ceil(slots / tile / most) * tile
        )

    def view(self, which: int, stage: str) -> StageView:
        if (which, stage) not in self._views:
            name = f"other {stage}" if which else stage
            self._views[which, stage] = StageView(name, self.stages[which], stage, self._storage[which])
        return self._views[which, stage]

    def point(self, index: Sequence[int] | None = None, offset: int | None = None) -> None:
        """Mark an offset or a logical index of the first placement, or nothing."""
        first = self.placements[0]
        if offset is not None:
            self.pointed = 0, offset_inside(offset, "offset", first.slots)
        else:
            self.pointed = None if index is None else (0, first.offset(element_index(first.shape, index)))

    def on_event(self, event: Event) -> None:
        """Follow a zoom or a pointer. A click also brings the element into the other windows."""
        which, stage = int(event.panel.startswith("other ")), event.panel.removeprefix("other ")
        view = self.view(which, stage) if any(stage in pair for pair in STEPS.values()) else None
        if view and view.view.navigate(event):
            return
        offset = view.offset_at(event) if view else None
        self.pointed = None if offset is None else (which, offset)
        if event.kind == "click":
            self.reveal()

    def reveal(self) -> None:
        found = self.locations()
        for (which, _), view in self._views.items():
            if (spot := found[which]) and spot.index is not None:
                view.reveal(spot.offset)

    def locations(self) -> list[Location | None]:
        """The pointed slot in each placement. Padding has no partner in the other."""
        if self.pointed is None:
            return [None] * len(self.placements)
        which, offset = self.pointed
        here = location(self.placements[which], self.dtype, offset)
        partners = [
            None if here.index is None else location(placed, self.dtype, placed.offset(here.index))
            for placed in self.placements
        ]
        return [here if i == which else partner for i, partner in enumerate(partners)]

    def scene(self, step: str = "all", color: str = "tiles", walked: int | None = None) -> Scene:
        """`walked` fades what the first placement stores after that offset."""
        for name, value, choices in (("step", step, STEPS), ("color", color, COLORS)):
            if value not in choices:
                raise refusal(name, f"{name} is {value!r}", suggest(value, choices))
        pairs = [self._pair(which, step, color == "values", walked) for which in range(len(self.placements))]
        first = self.placements[0]
        if len(pairs) == 1:
            title = f"{self.dtype.name} {first.shape} in {first.title}"
            rows, caption = [self._sketches(0) if step == "all" else [], pairs[0]], self._caption(0, step)
        else:
            title = f"{self.dtype.name} {first.shape} in two layouts"
            sketches = [*self._sketches(0)[:1], *self._sketches(1)[:1]] if step == "all" else []
            rows = [sketches, *map(list, zip(*pairs, strict=True))]
            caption = "\n".join(f"{placed.format}: {self._cost(placed)}" for placed in self.placements)
        return Scene([row for row in rows if row], title, caption)

    def readout(self) -> list[str]:
        """Where the pointed element is, and the arithmetic that says so."""
        lines = []
        for which, spot in enumerate(self.locations()):
            if spot:
                lines.append(self.headline(which, spot))
                lines += [] if spot.index is None else spot.formula.splitlines()
        return lines

    def headline(self, which: int, spot: Location) -> str:
        placed, storage = self.placements[which], self._storage[which]
        stored = f"[{_joined(placed.storage_dims)}] = [{_joined(spot.storage_index)}]"
        memory = f"offset {spot.offset:,} · byte {spot.byte_offset:,}"
        if dtypes.bits(self.dtype) == 4:
            memory += ", high half" if spot.offset % 2 else ", low half"
        tile = "" if placed.layout.plain else f" · tile {spot.offset // self.stages[which].tile_size:,}"
        value = "" if storage is None else f" · value {number(storage[spot.storage_index], 7)}"
        prefix = f"{placed.format}: " if len(self.placements) > 1 else ""
        return f"{prefix}{_element(placed, spot.index)} → {stored} → {memory}{tile}{value}"

    def _pair(self, which: int, step: str, by_value: bool, walked: int | None) -> list[Panel]:
        spot, alone = self.locations()[which], len(self.placements) == 1
        panels = []
        for stage in STEPS[step]:
            title, note = self._heading(which, stage)
            options: dict[str, Any] = {"title": title, "note": note, "sign": "→" * (alone and bool(panels))}
            if not alone:
                options |= {"title": self.placements[which].title, "note": f"{title}: {note}", "height": 260}
            tiled = step == "all" or stage in ("split", "permuted")
            look = Look(tiled, tiled and step == "all", by_value, None if which else walked)
            panels.append(self.view(which, stage).panel(look, spot and spot.offset, **options))
        return panels

    def _heading(self, which: int, stage: str) -> tuple[str, str]:
        placed, tiling = self.placements[which], self.stages[which].tiling
        rows, columns = self.stages[which].tile_shape
        given = zip(reversed(placed.sizes), map(str, reversed(placed.dims)), strict=False)
        names = {axis: f"{axis} ({dim})" for axis, dim in given if dim != axis and not dim.startswith("dim_")}
        growth = (
            f"{names.get(axis, axis)}: {size}" + f" → {tiling.padded[axis]}" * (size < tiling.padded[axis])
            for axis, size in tiling.before.items()
        )
        tiles = "" if placed.layout.plain else f" · tiles of {rows}×{columns}"
        padded = "Block-diagonal" if placed.settings.groups > 1 else "Logical"
        padded += ", padded" * (tiling.padded != tiling.before)
        return {
            "logical": ("Logical", _shape(placed.sizes)),
            "padded": (padded, _joined(growth) + tiles),
            "split": ("Split", _shape(tiling.split)),
            "permuted": ("Permuted", _shape(tiling.after)),
            "memory": ("Memory", _shape(placed.storage_sizes)),
        }[stage]

    def _caption(self, which: int, step: str) -> str:
        placed = self.placements[which]
        grouped = placed.settings.groups > 1
        return {
            "all": f"The arrows follow memory, which reads like text. {self._cost(placed)}",
            "pad": "Groups go on the diagonal. " * grouped
            + f"Zeros fill the last tiles. {self._cost(placed)}",
            "split": "Each tiled axis becomes two: which tile, and where in it. No value moves.",
            "permute": "The axes within a tile go last, so each tile is one stretch of memory.",
        }[step]

    def _cost(self, placed: Placement) -> str:
        size, bits = math.prod(placed.shape), dtypes.bits(self.dtype)
        if placed.slots == size:
            return f"{size:,} values take {math.ceil(size * bits / 8):,} bytes, with no padding."
        share = number(100 * (1 - size / placed.slots), 3)
        return f"{size:,} values take {placed.slots:,} slots ({placed.slots * bits // 8:,} bytes): {share}% is padding."

    def _sketches(self, which: int) -> list[Panel]:
        """Where the tiles are too many to number, their order and the order inside one, with the middle left out."""
        stages = self.stages[which]
        sheet, size, (rows, columns) = stages.padded, stages.tile_size, stages.tile_shape
        if stages.placed.slots <= FEW_TILES * size:
            return []
        grid = math.prod(sheet.down.values()) // rows, math.prod(sheet.across.values()) // columns
        name, note = ("other tiles" if which else "tiles"), f"{grid[0]:,} × {grid[1]:,} tiles"
        title = "Order of the tiles" if len(self.stages) == 1 else stages.placed.title
        return [
            sketch(
                name,
                grid,
                lambda r, c: sheet.offset_at(r * rows, c * columns) // size,
                stages.strip,
                title=title,
                note=note,
            ),
            sketch(
                "tile",
                (rows, columns),
                sheet.offset_at,
                None,
                title="Order inside a tile",
                note=f"{rows} × {columns} elements",
            ),
        ]


def placements_of(
    x: Tensor, formats: Sequence[Format | None], origin: Format | None = None, **settings: int | None
) -> list[Placement]:
    """`x` in some formats. None is the one that it has, or NZ, and settings that are None follow it too."""
    source = placement(x) or place("ND", x, origin=origin)
    logical = Spec(source.shape, x.dtype, source.dims)
    placed = []
    for format in formats:
        if format is None and not source.layout.plain:
            own = source.settings._asdict()
            format, settings = (
                source.format,
                {k: own[k] if settings.get(k) is None else settings[k] for k in own},
            )
        layout, implied = find("FRACTAL_NZ" if format is None else format)
        # One set of settings serves all the formats, so each takes those that it can.
        usable = {k: v for k, v in settings.items() if k != "groups" or layout.grouped} | implied
        placed.append(place(layout.name, logical, origin=origin or source.origin, **usable))
    return placed


def _storage(x: Tensor, placed: Placement) -> np.ndarray | None:
    if isinstance(x, Spec) or placed.slots * x.dtype.itemsize > limits.max_result_bytes:
        return None
    source, array = placement(x), np.asarray(to_host(x), order="C")
    if source == placed:
        return array
    # NumPy's kernels: a compiler would take longer to start than the whole picture does.
    return placed.to_storage(definition, source.to_logical(definition, array) if source else array)


def _element(placed: Placement, index: Index | None) -> str:
    names = list(placed.sizes)[-len(placed.shape) :]
    return "padding" if index is None else f"({_joined(names)}) = ({_joined(index)})"


def _shape(sizes: Sizes) -> str:
    return f"({_joined(sizes)}) = ({_joined(sizes.values())})"


def _joined(items: Any) -> str:
    return ", ".join(map(str, items))
