"""A few channels at a time, each in its colour: their values' distributions, and their vectors as a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opviz.plot import palette
from opviz.plot.cells import Cells
from opviz.plot.lettering import number
from opviz.plot.marks import Line
from opviz.plot.primitives import Points, Shape, Text, xy
from opviz.plot.scenes import Axis, Mark, Panel

COLORS = palette.CYCLE[:6]
_MOST_DOTS, _BINS, _LANE = 48, 40, 42


def color(channel: int) -> str:
    return COLORS[channel % len(COLORS)]


def page_of(channel: int, count: int) -> range:
    """The channels that are shown together with one.

    >>> page_of(7, 10)
    range(6, 10)
    """
    return range(count)[channel - channel % len(COLORS) :][: len(COLORS)]


class Distribution:
    """The finite values of one channel: themselves if they are few, and otherwise their histogram."""

    def __init__(self, values: np.ndarray) -> None:
        finite = values[np.isfinite(values)].astype(float)
        self.left_out = values.size - finite.size
        self.ends: tuple[float, float] = (finite.min(), finite.max()) if finite.size else (np.nan, np.nan)
        self.mean = float(finite.mean()) if finite.size else np.nan
        self.deviation = float(finite.std()) if finite.size else np.nan
        self.dots, self.outline = finite[:_MOST_DOTS], None
        if finite.size > _MOST_DOTS and self.deviation > 1e-12 * abs(self.mean):
            counts, edges = np.histogram(finite, min(int(finite.size**0.5), _BINS), self.ends)
            self.outline = xy(edges.repeat(2), np.r_[0, counts.repeat(2) / counts.max(), 0])

    @property
    def label(self) -> str:
        mean = 0 if abs(self.mean) < 1e-4 * self.deviation else self.mean
        text = f"{number(mean, 3)} ± {number(self.deviation, 3)}"
        return text + f", {self.left_out:,} not finite" * bool(self.left_out)

    def marks(self, channel: int) -> list[Mark]:
        """In the lane from y = channel down to channel + 1."""
        base, spread = channel + 0.8, [self.mean - self.deviation, self.mean + self.deviation]
        shape: Mark = Points(self.dots, base - 0.2, color(channel), size=7, opacity=0.6)
        if self.outline is not None:
            shape = Shape([self.outline * (1, -0.6) + (0, base)], color(channel), closed=True, fill=0.45)
        tick = Line(self.mean, [base - 0.12, base + 0.12], palette.INK, width=1.5)
        return [shape, Line(spread, base, palette.INK, width=1.5), tick]


def value_axes(tensors: Sequence[Mapping[int, Distribution]]) -> list[Axis]:
    """An axis for each tensor. They share one if that leaves each a fair part of it."""
    ends = [[end for lane in lanes.values() for end in lane.ends] for lanes in tensors]
    own, shared = [Axis.around(each) for each in ends], Axis.around(np.concatenate(ends))
    fair = all(5 * (axis.stop - axis.start) > shared.stop - shared.start for axis in own)
    return [shared] * len(own) if fair else own


def distributions(
    name: str,
    lanes: Mapping[int, Distribution],
    x: Axis,
    dim: str,
    marks: Sequence[Mark] = (),
    **options: Any,
) -> Panel:
    """A lane for each channel, with a bar for its mean ± its standard deviation, and those in figures."""
    drawn = [mark for channel, lane in lanes.items() for mark in lane.marks(channel)]
    drawn += [
        Text(x.stop, channel + 0.17, lane.label, palette.MUTED, align="right", halo=True)
        for channel, lane in lanes.items()
    ]
    y = Axis(max(lanes) + 1, min(lanes), ticks={channel + 0.8: f"{dim}={channel}" for channel in lanes})
    return Panel(name, x, y, [*drawn, *marks], height=_LANE * len(lanes), **options)


def table(
    name: str,
    rows: Mapping[str, np.ndarray],
    channels: range,
    dim: str,
    marks: Sequence[Mark],
    **options: Any,
) -> Panel:
    """A row for each vector, and a column for each of `channels`."""
    values = np.array(list(rows.values()))
    groups = np.broadcast_to(channels, values.shape)
    # A row at a time, since each has its own magnitude and so its own decimals.
    cells = [
        Cells(values[[row]], origin=(row, channels.start), groups=groups[[row]], colors=COLORS)
        for row in range(len(rows))
    ]
    x = Axis(channels.start, channels.stop, ticks={channel + 0.5: f"{dim}={channel}" for channel in channels})
    y = Axis(len(rows), 0, ticks={row + 0.5: label for row, label in enumerate(rows)})
    return Panel(name, x, y, [*cells, *marks], grid=True, height=21 * len(rows), **options)
