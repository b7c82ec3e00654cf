"""A batch-norm op: a channel has one colour in the tensors, in their distributions and in the vectors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opviz import dtypes
from opviz.labels import Index, element_index, to_host
from opviz.ops.calls import Call
from opviz.ops.formulas import at
from opviz.plot import channel_panels, palette
from opviz.plot.call_pictures import CallPicture
from opviz.plot.channel_panels import Distribution
from opviz.plot.marks import Boxes
from opviz.plot.primitives import Points
from opviz.plot.scenes import Event, Panel, Scene

_MOST_GROUPED = 1024
"""Cells in the window. Past that, the values say more than stripes of colour do."""


class BatchNormPicture(CallPicture):
    """The distributions and vectors are those of a few `channels`, which follow the pointer."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        semantics: Any = call.semantics
        self.axis, self.tensors = semantics.axis, self.inputs | self.outputs
        self.dim, self.count = str(semantics.x.dims[self.axis]), semantics.x.shape[self.axis]
        self.batches = [name for name, x in self.tensors.items() if x.ndim == 4]
        self.tables = {"vectors in": _vectors(self.inputs), "vectors out": _vectors(self.outputs)}
        self.channels = channel_panels.page_of(0, self.count)
        self._lanes: dict[tuple[str, int], Distribution] = {}

    def scene(self) -> Scene:
        if not self.ran or not self.inputs["x"].size:
            return super().scene()
        tensors = [self._tensor(name) for name in self.batches]
        tables = [self._table(name) for name, rows in self.tables.items() if rows]
        rows = [tensors, self._distributions(), tables]
        if len(tensors) == 1:
            rows = [tensors + tables, rows[1]]
        caption = self.summary()
        if len(self.channels) < self.count:
            shown = f"{self.channels[0]} to {self.channels[-1]}"
            caption += f" Channels {shown} are in the lower panels; point at another to see it there."
        return Scene(rows, self.call.op, caption)

    def element_at(self, event: Event) -> tuple[str, Index] | None:
        if event.panel not in self.tables or event.kind == "leave":
            return super().element_at(event)
        (row, channel), names = event.cell, self.tables[event.panel]
        return (names[row], (channel,)) if row in range(len(names)) and channel in self.channels else None

    def point(self, name: str | None, index: Any = ()) -> None:
        super().point(name, index)
        if self.channel is not None:
            self.turn_to(self.channel)

    def turn_to(self, channel: int) -> None:
        """Show this channel and its neighbours in the lower panels."""
        (channel,) = element_index([self.count], channel, "channel")
        self.channels = channel_panels.page_of(channel, self.count)

    @property
    def channel(self) -> int | None:
        """That of the pointed element."""
        return self.pointed and self.pointed[1][self.axis * (self.pointed[0] in self.batches)]

    def _tensor(self, name: str) -> Panel:
        view, sign = self.views[name], "→" * (name in self.outputs)
        if len(view.rows) * len(view.columns) > _MOST_GROUPED:
            return self.panel(name, sign=sign, height=200)
        colors = {"colors": channel_panels.COLORS}
        return self.panel(name, sign=sign, height=200, groups=lambda index: index[self.axis], cells=colors)

    def _table(self, name: str) -> Panel:
        vectors, marks = self.tables[name], []
        for row, vector in enumerate(vectors):
            pointed = self.pointed and self.pointed[0] == vector
            if (
                self.channel is not None
                and self.channel in self.channels
                and (pointed or vector in self.regions)
            ):
                marks.append(
                    Boxes([self.channel, row, self.channel + 1, row + 1], width=2.5 if pointed else 2)
                )
        part = slice(self.channels.start, self.channels.stop)
        rows = {vector: to_host(self.tensors[vector].data[part]) for vector in vectors}
        made = name == "vectors out"
        options = {"title": "Vectors out" if made else "Vectors in", "sign": "→" * made}
        return channel_panels.table(name, rows, self.channels, self.dim, marks, **options)

    def _distributions(self) -> list[Panel]:
        """Before and after: for a gradient that is `grads` and `y`, which x only steers."""
        names = [name for name in self.batches if name != "x" or len(self.batches) < 3]
        self._lanes = {
            (name, c): self._lanes.get((name, c)) or self._lane(name, c)
            for name in names
            for c in self.channels
        }
        lanes = [{c: self._lanes[name, c] for c in self.channels} for name in names]
        panels = []
        for name, each, x in zip(names, lanes, channel_panels.value_axes(lanes), strict=True):
            when = "After: " if name in self.outputs else "Before: " * ("y" in self.outputs)
            panel = channel_panels.distributions(f"{name} by channel", each, x, self.dim, self._ring(name))
            panels.append(replace(panel, title=f"{when}{panel.name}", note="mean ± standard deviation"))
        return panels

    def _lane(self, name: str, channel: int) -> Distribution:
        values = self.tensors[name].data[(slice(None),) * self.axis + (channel,)]
        return Distribution(dtypes.widened(to_host(values)))

    def _ring(self, name: str) -> list[Points]:
        """The pointed element, or its twin in another tensor."""
        if not self.pointed or self.pointed[0] not in self.batches:
            return []
        index = self.pointed[1]
        value = float(at(self.tensors[name], index))
        return [Points(value, index[self.axis] + 0.6, palette.INK, size=13, hollow=True)]


def _vectors(tensors: Mapping[str, Any]) -> list[str]:
    return [name for name, x in tensors.items() if x.ndim == 1]
