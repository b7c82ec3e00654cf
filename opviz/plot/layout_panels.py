"""One stage of a layout as a panel: its cells, tiles, padding and walk."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opviz.labels import Tensor, spec, tensor
from opviz.plot import palette
from opviz.plot.layout_sheets import Sheet, Stages
from opviz.plot.layout_walks import Walk, shade
from opviz.plot.marks import Boxes
from opviz.plot.scenes import Event, Mark, Panel
from opviz.plot.tensor_views import TensorView
from opviz.plot.ticks import round_indices

FEW_TILES = 100
"""Up to so many in a window get a colour, an outline and a number each."""


class Look(NamedTuple):
    tiles: bool
    walk: bool
    by_value: bool
    walked: int | None
    """The slots after this offset are faded."""


class StageView:
    """A zoomable window on the sheet called `stage`. Without `storage` it has cells but no values."""

    def __init__(self, name: str, stages: Stages, stage: str, storage: np.ndarray | None) -> None:
        self.stages, self.stage = stages, stage
        self.sheet: Sheet = getattr(stages, stage)
        self.has_values = storage is not None
        dims, shape = list(self.sheet.sizes), tuple(self.sheet.sizes.values())
        if storage is None:
            x: Tensor = spec(shape, dims=dims)
        else:
            x = tensor(np.ascontiguousarray(self.sheet.read(storage)).reshape(shape), dims)
        colors = palette.dim_colors(stages.placed.layout.axes, stages.placed.sizes, "kg")
        # The parts of an axis have its colour.
        colors |= {part: colors[axis] for axis, parts in stages.tiling.parts.items() for part in parts}
        self.view = TensorView(x, name, colors=colors, rows=range(len(self.sheet.down)))
        self._drawn: tuple[Any, Panel] | None = None

    def offset_at(self, event: Event) -> int | None:
        index = self.view.index_at(event)
        return None if index is None else int(self.sheet.offset(index))

    def reveal(self, offset: int, *, closely: bool = False) -> None:
        self.view.reveal(self.view.folding.index(*self.sheet.cell(offset)), closely=closely)

    def panel(self, look: Look, marked: int | None, **options: Any) -> Panel:
        """With a cursor at the offset `marked`."""
        state = (self.view.rows, self.view.columns, look, options)
        if self._drawn is None or self._drawn[0] != state:
            self._drawn = state, self._unmarked(look, options)
        panel = self._drawn[1]
        if marked is None or (self.stage == "logical" and not self.stages.placed.at(marked)[1]):
            return panel
        row, column = self.sheet.cell(marked)
        box = [column, row, column + 1, row + 1]
        cursor = [Boxes(box, palette.PAPER, width=4.5), Boxes(box, palette.BAD, width=2.5)]
        # A badge would hide a small cell, but the cursor around a large one would cut into badges.
        walks = [mark for mark in panel.marks if isinstance(mark, Walk) and self.stages.tile_size <= 32]
        return replace(panel, marks=[*(mark for mark in panel.marks if mark not in walks), *cursor, *walks])

    def _unmarked(self, look: Look, options: dict[str, Any]) -> Panel:
        view, size = self.view, self.stages.tile_size
        if not self.stages.placed.slots:
            return view.panel(**options)
        offsets = view.evaluate(self.sheet.offset)
        few = len(view.rows) * len(view.columns) <= FEW_TILES * size
        tiles = np.unique(offsets // size) if few and look.tiles else None
        cells = {
            "padding": self._padding(offsets),
            "faded": None if look.walked is None else offsets > look.walked,
        }
        note = options["note"]
        if self.has_values and (look.by_value or not few):
            note += f" · largest of each {view.step[0]}×{view.step[1]}" * (view.step != (1, 1))
        elif tiles is not None:
            colors = [shade(tile, self.stages.strip) for tile in tiles.tolist()]
            cells |= {"groups": np.searchsorted(tiles, offsets // size), "colors": colors}
        elif look.tiles:
            cells["groups"] = offsets // math.ceil(self.stages.placed.slots / 8)
            note += " · a colour for each eighth of memory"
        else:
            cells |= {"groups": np.zeros_like(offsets), "colors": [palette.GREY]}
        panel = view.panel(cells=cells, **options | {"note": note})
        if tiles is not None:
            panel = replace(panel, marks=[*panel.marks, *self._tiles(tiles, look.walk, panel.marks[0])])
        return self._as_memory(panel, tiles) if self.stage == "memory" else panel

    def _padding(self, offsets: np.ndarray) -> np.ndarray:
        """In an overview, a cell that starts in padding may still hold values, and those must show."""
        padding = ~self.stages.placed.at(offsets)[1]
        return padding if self.view.step == (1, 1) else padding & (self.view.values() == 0)

    def _tiles(self, tiles: np.ndarray, walk: bool, cells: Mark) -> list[Mark]:
        outlines = Boxes(self._boxes(tiles), palette.INK, width=1)
        if self.stage == "memory" or self.stages.placed.layout.plain:
            return [outlines]
        if not walk:
            return [outlines, Walk(self._boxes(tiles), tiles, legs=False)]
        # The neighbours outside the window give the legs that enter and leave it.
        last = self.stages.placed.slots // self.stages.tile_size - 1
        stops = np.unique(np.clip(tiles[:, None] + (-1, 0, 1), 0, last))
        runs = np.split(stops, np.flatnonzero(np.diff(stops) > 1) + 1)
        return [outlines, *(Walk(self._boxes(run), run, over=cells) for run in runs)]

    def _boxes(self, tiles: np.ndarray) -> np.ndarray:
        size = self.stages.tile_size
        (top, left), (bottom, right) = self.sheet.cell(tiles * size), self.sheet.cell(tiles * size + size - 1)
        return np.stack([left, top, right + 1, bottom + 1], -1).astype(float)

    def _as_memory(self, panel: Panel, tiles: np.ndarray | None) -> Panel:
        """Each line's first offset on the left, what to add to it on top, and the tiles' numbers on the right."""
        rows, columns, width = self.view.rows, self.view.columns, self.sheet.across["column"]
        lines = max(self.stages.tile_size // width, 1)
        lines = lines if len(rows) >= 2 * lines else 1
        starts = (
            lines * count
            for count in round_indices(math.ceil(rows.start / lines), math.ceil(rows.stop / lines), 16)
        )
        down = {line + 0.5: f"{line * width:,}" for line in starts}
        across = {column + 0.5: f"+{column}" for column in round_indices(columns.start, columns.stop, 8)}
        x, y = replace(panel.x, label=" ", ticks=across), replace(panel.y, label="offset", ticks=down)
        if tiles is None or width > self.stages.tile_size:
            return replace(panel, x=x, y=y)
        margin = self._boxes(tiles).clip(rows.start, rows.stop)
        margin[:, ::2] = x.stop, x.stop + len(columns) / 7
        marks = [*panel.marks, Walk(margin, tiles, legs=False)]
        return replace(panel, x=replace(x, stop=margin[0, 2]), y=y, marks=marks)
