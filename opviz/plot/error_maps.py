"""Where in a tensor the quantization error sits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from xarray import DataArray

from opviz.plot.cells import Cells
from opviz.plot.frames import Frame
from opviz.plot.marks import Boxes
from opviz.plot.palette import BLUE, ORANGE
from opviz.plot.primitives import Points, Primitive
from opviz.plot.scenes import Axis, Event, Key, Mark, Panel
from opviz.plot.tensor_views import TensorView
from opviz.plot.ticks import round_indices

_MOST_DOTS, _MOST_OUTLINED = 400, 40


@dataclass(eq=False)
class Kept:
    """A mark that is worked out once for each size of its panel, and not again at every step of a slider."""

    mark: Mark
    drawn: dict[tuple[float, float], list[Primitive]] = field(default_factory=dict)

    def primitives(self, frame: Frame) -> Iterator[Primitive]:
        size = frame.width, frame.height
        if size not in self.drawn:
            self.drawn = {size: list(self.mark.primitives(frame))}
        yield from self.drawn[size]


class ErrorMap:
    """The errors may lag behind the threshold. The marks on what it clips never do, as they need only x."""

    def __init__(self, x: DataArray, errors: DataArray) -> None:
        self.values = TensorView(x)
        self.show(errors)

    def show(self, errors: DataArray) -> None:
        self.errors = TensorView(errors, "error")
        self.errors.window = self.values.window
        self._base: Panel | None = None

    def navigate(self, event: Event) -> None:
        if self.errors.navigate(event):
            self.values.window, self._base = self.errors.window, None

    def panel(self, threshold: float, marks: Sequence[Mark], fresh: bool) -> Panel:
        base = self._base = self._base or self._under_the_marks()
        if not self.values.x.size:
            return base
        legend = [*base.legend, Key("clipped", ORANGE, "dot")]
        marks = [*base.marks, self._beyond(threshold), *marks]
        return replace(base, marks=marks, legend=legend, note=base.note if fresh else "working…")

    def _under_the_marks(self) -> Panel:
        view = self.errors
        note = "y − x" if view.step == (1, 1) else "|y − x|, largest of each {}×{}".format(*view.step)
        panel = view.panel(title="Where the error sits", note=note, grid=False)
        if not view.x.size:
            return panel
        # Rounding noise is much the same everywhere. At full strength it would hide all else.
        sizes = np.abs(view.values()[np.isfinite(view.values())])
        limit = max(sizes.max(), 4 * np.median(sizes)) if sizes.size else 0
        cells = next(mark for mark in panel.marks if isinstance(mark, Cells))
        cells = replace(cells, color=BLUE, limit=float(limit))
        legend = replace(cells, values=np.abs(cells.values)).legend()
        return replace(panel, x=_indexed(panel.x), y=_indexed(panel.y), marks=[Kept(cells)], legend=legend)

    def _beyond(self, threshold: float) -> Mark:
        view, sizes = self.values, np.abs(self.values.values())
        cells = np.flatnonzero(sizes > np.float32(threshold))
        outlined = max(sizes.shape) <= _MOST_OUTLINED
        if len(cells) > _MOST_DOTS and not outlined:
            cells = cells[np.argpartition(sizes.flat[cells], -_MOST_DOTS)[-_MOST_DOTS:]]
        rows, columns = np.divmod(cells, sizes.shape[1])
        x, y = view.columns.start + columns * view.step[1], view.rows.start + rows * view.step[0]
        if outlined:
            return Boxes(np.stack([x, y, x + 1, y + 1], 1), ORANGE)
        return Points(x + 0.5, y + 0.5, ORANGE, size=3.5)


def _indexed(axis: Axis) -> Axis:
    """Whole indices for ticks, which a chart would not choose by itself."""
    if axis.ticks is not None:
        return axis
    start, stop = sorted((int(axis.start), int(axis.stop)))
    return replace(axis, ticks={i + 0.5: str(i) for i in round_indices(start, stop, 10)})
