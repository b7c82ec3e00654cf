"""The view of one call: its problems, its family's picture, and sections to unfold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ipywidgets
import traitlets

from opviz.errors import OpError, Problem
from opviz.ops.calls import Call
from opviz.plot.call_families import picture_of
from opviz.plot.call_pictures import CallPicture
from opviz.plot.scenes import Event, Scene
from opviz.widgets import markup
from opviz.widgets.call_sections import SECTIONS
from opviz.widgets.explorer import Explorer

_HINT = (
    "Point at an output to see what made it, or at an input to see what it affects. Click to keep it marked."
)


class CallExplorer(Explorer):
    """Point at any element of a call's inputs or outputs to see its partners and the arithmetic."""

    call = traitlets.Instance(Call)
    pinned = traitlets.Any(None, read_only=True, help="The clicked element, as (tensor name, index).")

    def __init__(self, **state: Any) -> None:
        self.picture: Any = None
        self._problems = ipywidgets.HTML()
        self._folds: dict[str, ipywidgets.Accordion] = {}
        self._source = ""
        super().__init__(**state)

    def controls(self) -> Sequence[Any]:
        return [self._problems]

    def extras(self) -> Sequence[ipywidgets.Widget]:
        self._folds = {title: ipywidgets.Accordion([ipywidgets.HTML()], titles=[title]) for title in SECTIONS}
        return [ipywidgets.HBox(list(self._folds.values()), _dom_classes=["opviz-folds"])]

    def scene(self) -> Scene:
        if self.picture is None or self.picture.call is not self.call:
            self.take(self.draw(self.call))
        return self.picture.scene()

    def draw(self, call: Call) -> CallPicture:
        return picture_of(call)

    def slide(self) -> Scene:
        scene = self.canvas.scene
        notes = [scene.caption, self.picture.formula, *map(str, self.picture.problems)]
        return replace(scene, caption="\n".join(filter(None, notes)))

    def on_event(self, event: Event) -> None:
        self.picture.on_event(event)
        self.set_trait("pinned", self.picture.pinned)

    def readout(self) -> Sequence[str]:
        return self.picture.readout() or [markup.hint(_HINT)] * self.picture.ran

    def code(self) -> str:
        self._source = self._source or self.source()
        return self._source

    def source(self) -> str:
        """The code, which is asked for once for each call."""
        return source_of(self.call)

    def take(self, picture: CallPicture) -> None:
        self._problems.value = markup.joined(map(_notice, picture.problems))
        for title, fold in self._folds.items():
            fold.children[0].value = text = SECTIONS[title](picture.call) or ""
            fold.layout.display = None if text else "none"
        self.picture, self._source = picture, ""
        self.set_trait("pinned", None)


def source_of(call: Call, **expressions: str) -> str:
    """The call's code, or a comment while some argument cannot be read."""
    try:
        return call.code(**expressions).strip()
    except OpError:
        return "# The code appears once every argument can be read."


def _notice(problem: Problem) -> markup.Html:
    rule = f"{problem.rule}, status {problem.status}" if problem.status else problem.rule
    return markup.notice(markup.joined([f"{problem}  ", markup.hint(f"[{rule}]")]), problem.level)
