"""The order of memory, drawn: arrows from one numbered stop to the next."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opviz.plot import palette
from opviz.plot.frames import Frame
from opviz.plot.lettering import SMALL, text_width
from opviz.plot.marks import Arrow, Boxes
from opviz.plot.primitives import Primitive, Shape, Text, xy
from opviz.plot.scenes import Axis, Mark, Panel

_RADIUS, _WIDTH = 8.5, 2.5
"""Pixels, of a badge and of a leg."""
_PITCH, _GAP = 1.4, 0.7
"""Cells, in a sketch: from one box to the next, and for those left out."""


@dataclass(frozen=True, eq=False)
class Walk:
    """`boxes` (x0, y0, x1, y1) in the order of their `numbers`. A leg that skips some numbers is dashed."""

    boxes: np.ndarray
    numbers: np.ndarray
    legs: bool = True
    over: Mark | None = None
    """The cells below, whose numbers stay legible where a leg crosses them."""

    def primitives(self, frame: Frame) -> Iterator[Primitive]:
        corners = frame.to_pixels(self.boxes.reshape(-1, 2, 2))
        centres, room = corners.mean(1), np.abs(corners[:, 1] - corners[:, 0]).max(0)
        labels = [str(number) for number in self.numbers]
        stretch = np.array([max(text_width(label, SMALL) * 0.55 - 5.5, 0) for label in labels])
        badges = (room >= 2 * _RADIUS - 1 + np.array([2 * stretch.max(), 0])).all()
        if self.legs:
            yield from self._legs(frame, centres, (stretch + _RADIUS) * badges, _RADIUS * badges)
            yield from self._crossed(frame, centres)
        if badges:
            turn = np.linspace(-np.pi / 2, np.pi / 2, 10)
            cap = xy(_RADIUS * np.cos(turn) + stretch[:, None], _RADIUS * np.sin(turn)).reshape(
                len(labels), -1, 2
            )
            pills = centres[:, None] + np.concatenate([cap, -cap], 1)
            yield Shape(frame.to_data(pills), palette.INK, width=0, closed=True, fill=1)
            x, y = frame.to_data(centres).T
            yield Text(x, y, labels, palette.PAPER, bold=True)

    def _legs(self, frame: Frame, centres: np.ndarray, wide: np.ndarray, high: float) -> Iterator[Primitive]:
        """Steps to a neighbour are bold. The way back to the next row or column is lighter."""
        steps = np.diff(centres, axis=0)
        for i, step in enumerate(steps):
            length, slanted = np.hypot(*step), (np.abs(step) > 0.5).all()
            with np.errstate(divide="ignore"):
                short = np.min(np.array([wide[i + 1] + 2, high + 2]) / np.abs(step))
            x, y = frame.to_data(centres[i] + np.outer([0, 1 - short], step)).T
            width, opacity = (0.8 * _WIDTH, 0.6) if slanted else (_WIDTH, 1.0)
            if self.numbers[i + 1] > self.numbers[i] + 1:
                yield Shape([xy(x, y)], palette.INK, width=width, opacity=opacity, dash=True)
                x, y = frame.to_data(centres[i] + np.outer([1 - short - 1 / length, 1 - short], step)).T
            if length * (1 - short) > 14:
                yield from Arrow(x, y, width=width, opacity=opacity).primitives(frame)
            else:
                yield Shape([xy(x, y)], width=width, opacity=opacity)

    def _crossed(self, frame: Frame, centres: np.ndarray) -> Iterator[Text]:
        starts, steps = centres[:-1], np.diff(centres, axis=0)
        for text in self.over.primitives(frame) if self.over else ():
            if isinstance(text, Text):
                points = xy(text.x, text.y)
                apart = frame.to_pixels(points)[:, None] - starts
                along = ((apart * steps).sum(-1) / (steps**2).sum(-1)).clip(0, 1)
                near = np.flatnonzero((np.abs(apart - along[..., None] * steps) < 5).all(-1).any(-1))
                yield replace(
                    text, x=points[near, 0], y=points[near, 1], text=[text.lines[i] for i in near], halo=True
                )


def shade(tile: int, strip: int) -> str:
    """A hue for each `strip` of tiles, paler from one tile to the next."""
    hues = [color for color in palette.CYCLE if color != palette.GREY]
    shades = min(strip, 4)
    paleness = 0.66 * (tile % strip % shades) / shades
    channels = bytes.fromhex(hues[tile // strip % len(hues)][1:])
    return "#" + bytes(round(channel + (255 - channel) * paleness) for channel in channels).hex()


def sketch(
    name: str, shape: tuple[int, int], number: Callable[[Any, Any], Any], strip: int | None, **options: Any
) -> Panel:
    """The walk through a grid of any `shape`, with its middle rows and columns left out.

    Each `strip` of numbers has a hue of its own; with None, all are grey.
    """
    (rows, y), (columns, x) = _kept(shape[0]), _kept(shape[1])
    numbers = np.broadcast_to(number(rows[:, None], columns), (len(rows), len(columns))).ravel()
    corners, order = xy(x, y[:, None]), np.argsort(numbers)
    boxes = np.hstack([corners + 0.05, corners + _PITCH - 0.05])[order]
    numbers = numbers[order]
    colors = [shade(each // strip, 1) if strip else palette.GREY for each in numbers.tolist()]
    marks: list[Mark] = [
        Boxes(box, color, width=0, fill=0.45) for box, color in zip(boxes, colors, strict=True)
    ]
    marks.append(Walk(boxes, numbers))
    across, down = (
        {place + _PITCH / 2: str(count) for count, place in zip(counts, places, strict=True)}
        | ({places[-1] - _GAP / 2: dots} if counts[-1] >= len(counts) else {})
        for counts, places, dots in ((columns, x, "…"), (rows, y, "⋮"))
    )
    axes = Axis(0, x[-1] + _PITCH, ticks=across), Axis(y[-1] + _PITCH, 0, ticks=down)
    return Panel(name, *axes, marks, grid=True, **options)


def _kept(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and last of `count` rows, and where each starts."""
    if count <= 4:
        return np.arange(count), _PITCH * np.arange(count)
    return np.array([0, 1, 2, count - 1]), _PITCH * np.arange(4) + (0, 0, 0, _GAP)
