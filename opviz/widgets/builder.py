"""Build a call of any op in a form, and see it checked, drawn and written out as you type."""

import re
import textwrap
from collections.abc import Callable, Container, Sequence
from typing import Any

import ipywidgets
import traitlets

from opviz import ops
from opviz.kernels import choice
from opviz.labels import describe
from opviz.ops import adapter
from opviz.ops.calls import Call
from opviz.ops.schema import members
from opviz.ops.snippets import literal
from opviz.plot.call_pictures import CallPicture
from opviz.plot.scenes import Scene
from opviz.widgets import markup
from opviz.widgets.builder_calls import fed_inputs, opening, too_large, translation_text
from opviz.widgets.call_explorer import CallExplorer, source_of
from opviz.widgets.controls import discard, row
from opviz.widgets.forms import Form
from opviz.widgets.input_fields import Argument

_IMPORT = re.compile(r"^import .*\n+", re.MULTILINE)


class OpBuilder(CallExplorer):
    """Opens on an op's example, with any `arguments` in place of the example's, or on a Call.

    The trait `call` is the live Call, valid or not. It can be set, as can `op`, `backend` and `front_end`,
    which puts the front end's names in the form and shows how they translate.

    >>> builder = OpBuilder("SplitD", num_split=4)
    >>> print(builder.call.check()[0])
    SplitD: num_split is 4 but x has 6 along axis 1 ('w'); use 1, 2, 3 or 6.
    """

    op = traitlets.Unicode()
    backend = traitlets.Unicode()
    front_end = traitlets.Bool(False)

    def __init__(
        self, op: str | Call = "ReduceSumD", *, backend: str | None = None, **arguments: Any
    ) -> None:
        if isinstance(op, Call):
            call, front_end = op.replace(**arguments) if arguments else op, bool(op.translation)
        else:
            call, front_end = opening(op, arguments), op != adapter.find(op).name
        self._brought = None if isinstance(op, Call) else set(arguments)
        """For the first form, the inputs that are the user's own. None means all."""
        self.form: Any = None
        self._known: list[Call] = []
        """The calls that the form stands for: the last good one, and any being tried."""
        self._drawn_on, self._earlier_code = "", ""
        super().__init__(call=call, op=call.op, backend=backend or choice.requested(), front_end=front_end)

    def feed(self, op: str, output: str | None = None) -> None:
        """Go on to `op`, with an output of this call, by default the first, as its input.

        Inputs that share a name with a tensor of this call get that tensor, as batch norm's `sum` does.
        """
        with self.changing():
            with choice.backend(self.backend):
                results = self.call.run()
            fed = fed_inputs(self.call, results, adapter.find(op).name, output)
            call = opening(op, {name: value for name, (value, _) in fed.items()})
            earlier = self._statements()
            self._open(call, fed, {name: expression for name, (_, expression) in fed.items()})
            self._earlier_code = earlier

    def controls(self) -> Sequence[Any]:
        names = ipywidgets.Dropdown(options=ops.names(), description="op")
        backends = ipywidgets.Dropdown(options=choice.NAMES, description="back end")
        self._about, self._slot = ipywidgets.HTML(), ipywidgets.VBox()
        self._naming = ipywidgets.Checkbox(description="front-end names", indent=False)
        heading = [
            self.bind(names, "op"),
            self.bind(backends, "backend"),
            self.bind(self._naming, "front_end"),
        ]
        return [heading, self._about, self._slot, *super().controls()]

    def extras(self) -> Sequence[ipywidgets.Widget]:
        self._output = ipywidgets.Dropdown(description="feed")
        self._next = ipywidgets.Dropdown(options=ops.names(), value="ReduceSumD", description="to")
        button = ipywidgets.Button(description="Go on")
        button.on_click(lambda _: self.feed(self._next.value, self._output.value))
        button.tooltip = "Make the next call, with this output as its input"
        self._feeder = row(self._output, self._next, button)
        return [self._feeder, *super().extras()]

    def scene(self) -> Scene:
        if self.call not in self._known:
            self.front_end |= bool(self.call.translation)
            self._open(self.call, self._brought)
        elif self.op != self.call.op:
            self.front_end |= self.op != adapter.find(self.op).name
            self._open(opening(self.op, {}), brought=())
        if self.form.front_end != self.front_end:
            self.form.relabel(self.front_end)
            if self.front_end != bool(self.call.translation):
                self._read_form()
        if self.backend != self._drawn_on:
            self.take(self.draw(self.call))
        scene = super().scene()
        self._known = [self.call]
        return scene

    def draw(self, call: Call) -> CallPicture:
        with choice.backend(self.backend):
            picture = CallPicture(call, run=False) if too_large(call) else super().draw(call)
        self._drawn_on, self._expressions = self.backend, self.form.expressions()
        self._output.options = list(members(call.infer())) if picture.ran else []
        self._output.index = 0 if picture.ran else None
        self._feeder.layout.display = None if picture.ran else "none"
        return picture

    def readout(self) -> Sequence[str]:
        picture = self.picture
        translation = [markup.hint(translation_text(self.call))] * (
            self.front_end and not self._naming.disabled
        )
        if not picture.valid:
            return [*translation, *picture.readout()]
        shapes = [f"{name}: {describe(x)}" for name, x in picture.outputs.items()]
        if picture.ran:
            how = f"ran on {next(iter(picture.outputs.values())).attrs['backend']}"
        else:
            how = "too large to run as you type" if too_large(self.call) else "checked from shapes alone"
        return [" · ".join([*shapes[:5], *["…"] * (len(shapes) > 5), how]), *translation, *super().readout()]

    def source(self) -> str:
        statements = self._statements()
        if self.backend != "auto":
            statements = f"with ov.backend({literal(self.backend)}):\n{textwrap.indent(statements, '    ')}"
            statements += "\n    pass" * statements.splitlines()[-1].lstrip().startswith("#")
        return "import numpy as np\n" * ("np." in statements) + f"import opviz as ov\n\n{statements}"

    def _statements(self) -> str:
        own = _IMPORT.sub("", source_of(self.call, **self._expressions))
        uses_earlier = any(self.form.inputs[name].source.value == "given" for name in self._fed)
        return f"{self._earlier_code}\n{own}" if uses_earlier else own

    def _open(self, call: Call, brought: Container[str] | None, fed: dict[str, str] | None = None) -> None:
        """Make a form that holds this call's arguments. `fed` has the code for some of those `brought`."""
        self._fed, self._brought, given = fed or {}, None, {}
        for name in call.declaration.inputs:
            origin = (
                "fed" if name in self._fed else "given" if brought is None or name in brought else "example"
            )
            given[name] = Argument(call.inputs.get(name), self._fed.get(name), origin)
        old, self.form = self.form, Form(call, given, self._edit)
        self._slot.children = [self.form]
        if old is not None:
            discard(old)
        self._about.value = markup.hint(call.declaration.doc.splitlines()[0].replace("`", ""))
        self._naming.disabled = call.declaration.front_end is None
        self._known = [call]
        self.call, self.op = call, call.op

    def _edit(self, step: Callable[..., None] | None = None, *arguments: Any) -> None:
        if self.busy:
            return
        with self.changing():
            if step:
                step(*arguments)
            self._read_form()

    def _read_form(self) -> None:
        self._known.append(self.form.call())
        self.call = self._known[-1]
