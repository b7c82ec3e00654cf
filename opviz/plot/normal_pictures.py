"""TruncatedNormal: the values' histogram under the density that they are drawn from."""

import math

import numpy as np

from opviz.labels import to_host
from opviz.ops.calls import Call
from opviz.ops.formulas import at
from opviz.plot import palette
from opviz.plot.call_pictures import CallPicture
from opviz.plot.marks import Bars, Line, Rule
from opviz.plot.primitives import Shape, xy
from opviz.plot.scenes import Axis, Key, Mark, Panel, Scene

_CUT, _REACH = 2.0, 3.4
_KEPT = math.erf(_CUT / math.sqrt(2))
"""The share of a standard normal that lies within the cut."""
_MOST_COUNTED = 2**20
"""The values are independent, so the first ones stand for the rest."""


def _bell(z: np.ndarray) -> np.ndarray:
    return np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


class TruncatedNormalPicture(CallPicture):
    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.count = self.outputs["y"].size if self.ran else 0
        if self.count:
            values = to_host(self.outputs["y"].data.ravel()[:_MOST_COUNTED]).astype(float)
            bins = int(np.clip(values.size**0.5 // 4 * 4, 4, 40))
            self.density, self.edges = np.histogram(values, bins, (-_CUT, _CUT), density=True)
            self.deviation = values.std()

    def scene(self) -> Scene:
        if not self.count:
            return super().scene()
        counted = f"first {_MOST_COUNTED:,}" if self.count > _MOST_COUNTED else f"{self.count:,}"
        caption = (
            f"A draw with |z| ≥ 2 is drawn again, not clipped. That takes {1 - _KEPT:.1%} out of the tails, "
            "so the standard deviation is 0.880 and not 1. "
            f"For the {counted} values here it is {self.deviation:.3f}."
        )
        return Scene([[self.panel("y"), self._histogram()]], "TruncatedNormal", caption)

    def _histogram(self) -> Panel:
        inside, tail = np.linspace(-_CUT, _CUT, 81), np.linspace(_CUT, _REACH, 24)
        tails = [xy(side * np.r_[_CUT, tail], np.r_[0, _bell(tail)]) for side in (-1, 1)]
        marks: list[Mark] = [
            Bars(self.edges, self.density, gap=0.06, opacity=0.5),
            Shape(tails, palette.MUTED, closed=True, hatch=True),
            Line(inside, _bell(inside), palette.MUTED, width=1, dash=True),
            Line(np.r_[-_CUT, inside, _CUT], np.r_[0, _bell(inside) / _KEPT, 0], palette.ORANGE, width=2),
        ]
        if self.pointed and self.pointed[0] == "y":
            marks.append(Rule(x=float(at(self.outputs["y"], self.pointed[1])), color=palette.INK, dash=False))
        keys = [
            Key("y", palette.BLUE),
            Key("truncated", palette.ORANGE, "line"),
            Key("normal", palette.MUTED, "dash"),
            Key("redrawn", palette.MUTED, "hatch"),
        ]
        x = Axis(-_REACH, _REACH, "value", ticks={z: str(z).replace("-", "−") for z in range(-3, 4)})
        y = Axis(0, 1.08 * max(self.density.max(), 0.45), "density")
        return Panel(
            "histogram", x, y, marks, title="Histogram and density", legend=keys, height=230, weight=2
        )
