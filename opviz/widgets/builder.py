"""Build a call of any op in a form, and see it checked, drawn and written out as you type."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets
import traitlets

from opviz import limits, ops
from opviz.errors import OpError, refusal, suggest
from opviz.kernels import choice
from opviz.labels import Spec, describe
from opviz.ops import adapter
from opviz.ops.calls import Call
from opviz.ops.schema import members
from opviz.ops.snippets import literal, variable
from opviz.plot.call_pictures import CallPicture
from opviz.plot.scenes import Scene
from opviz.widgets import markup
from opviz.widgets.call_explorer import CallExplorer, source_of
from opviz.widgets.controls import discard, row
from opviz.widgets.forms import Form

_IMPORT = re.compile(r"^import .*\n+", re.MULTILINE)


class OpBuilder(CallExplorer):
    """Opens on an op's example, with any `arguments` in place of the example's, or on a Call.

    The trait `call` is the live Call, valid or not. It can be set, as can `op` and `backend`.

    >>> builder = OpBuilder("SplitD", num_split=4)
    >>> print(builder.call.check()[0])
    SplitD: num_split is 4 but x has 6 along axis 1 ('w'); use 1, 2, 3 or 6.
    """

    op = traitlets.Unicode()
    backend = traitlets.Unicode()

    def __init__(
        self, op: str | Call = "ReduceSumD", *, backend: str | None = None, **arguments: Any
    ) -> None:
        call = op.replace(**arguments) if isinstance(op, Call) else _opening(op, arguments)
        self.form: Any = None
        self._known: list[Call] = []
        """The calls that the form stands for: the last good one, and any being tried."""
        self._drawn_on, self._earlier_code, self._fed = "", "", {}
        super().__init__(call=call, op=call.op, backend=backend or choice.requested())

    def feed(self, op: str, output: str | None = None) -> None:
        """Go on to `op`, with an output of this call, by default the first, as its input.

        Inputs that share a name with a tensor of this call get that tensor, as batch norm's `sum` does.
        """
        with self.changing():
            with choice.backend(self.backend):
                results = self.call.run()
            fed = _fed(self.call, results, adapter.find(op).name, output)
            call = _opening(op, {name: value for name, (value, _) in fed.items()})
            earlier = self._statements()
            self._open(call, {name: expression for name, (_, expression) in fed.items()})
            self._earlier_code = earlier

    def controls(self) -> Sequence[Any]:
        names = ipywidgets.Dropdown(options=ops.names(), description="op")
        backends = ipywidgets.Dropdown(options=choice.NAMES, description="back end")
        self._about, self._slot = ipywidgets.HTML(), ipywidgets.VBox()
        heading = [self.bind(names, "op"), self.bind(backends, "backend"), self._about]
        return [heading, self._slot, *super().controls()]

    def extras(self) -> Sequence[ipywidgets.Widget]:
        self._output = ipywidgets.Dropdown(description="feed")
        self._next = ipywidgets.Dropdown(options=ops.names(), description="to")
        button = ipywidgets.Button(description="Go on")
        button.on_click(lambda _: self.feed(self._next.value, self._output.value))
        self._feeder = row(self._output, self._next, button)
        return [self._feeder, *super().extras()]

    def scene(self) -> Scene:
        if self.call not in self._known:
            self._open(self.call)
        elif self.op != self.call.op:
            self._open(_opening(self.op, {}))
        if self.backend != self._drawn_on:
            self.take(self.draw(self.call))
        scene = super().scene()
        self._known = [self.call]
        return scene

    def draw(self, call: Call) -> CallPicture:
        with choice.backend(self.backend):
            picture = CallPicture(call, run=False) if _too_large(call) else super().draw(call)
        self._drawn_on, self._expressions = self.backend, self.form.expressions()
        self._output.options = list(members(call.infer())) if picture.ran else []
        self._output.index = 0 if picture.ran else None
        self._feeder.layout.display = None if picture.ran else "none"
        return picture

    def readout(self) -> Sequence[str]:
        picture = self.picture
        if not picture.valid:
            return picture.readout()
        shapes = [f"{name}: {describe(x)}" for name, x in picture.outputs.items()]
        if picture.ran:
            how = f"ran on {next(iter(picture.outputs.values())).attrs['backend']}"
        else:
            how = "too large to run as you type" if _too_large(self.call) else "checked from shapes alone"
        return [" · ".join([*shapes[:5], *["…"] * (len(shapes) > 5), how]), *super().readout()]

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

    def _open(self, call: Call, fed: dict[str, str] | None = None) -> None:
        """Make a new form, which holds this call's arguments."""
        old, self.form = self.form, Form(call, fed or {}, self._edit)
        self._slot.children = [self.form]
        if old is not None:
            discard(old)
        self._about.value = markup.hint(call.declaration.doc.splitlines()[0].replace("`", ""))
        self._known, self._fed = [call], fed or {}
        self.call, self.op = call, call.op

    def _edit(self, step: Callable[..., None] | None = None, *arguments: Any) -> None:
        if self.busy:
            return
        with self.changing():
            if step:
                step(*arguments)
            self._known.append(self.form.call())
            self.call = self._known[-1]


def _opening(op: str, arguments: dict[str, Any]) -> Call:
    """The op's example, with `arguments` in place of its own.

    Given other tensors, the example's optional attributes are kept only if they suit those tensors.
    """
    declaration = adapter.find(op)
    renamed = adapter.translation(declaration, op, arguments)
    given = {renamed.get(name, name): value for name, value in arguments.items()}
    example = declaration.example()
    call = Call(declaration.name, **example | given)
    if given.keys() & declaration.inputs and not _accepted(call):
        required = {name: value for name, value in example.items() if name not in declaration.defaults}
        plainer = Call(declaration.name, **required | given)
        return plainer if _accepted(plainer) else call
    return call


def _fed(call: Call, results: dict[str, Any], op: str, output: str | None) -> dict[str, tuple[Any, str]]:
    """The inputs of `op` that come from a call and its results, each with the variable that holds it."""
    ports, outputs = adapter.find(op).inputs, members(results)
    output = output or next(iter(outputs))
    if output not in outputs:
        raise refusal("port", f"{call.op} has no output {output!r}", suggest(output, outputs))
    tensors = {
        name: x for name, x in call.inputs.items() if not call.declaration.inputs[name].plain
    } | results
    fed = {
        name: (x, variable(name))
        for name, x in tensors.items()
        if name in ports and x is not None and isinstance(x, list) == ports[name].dynamic
    }
    if output in fed:
        return fed
    port, bracket, member = output.partition("[")
    first, expression = next(iter(ports)), variable(port) + bracket + member
    if not ports[first].dynamic:
        return fed | {first: (outputs[output], expression)}
    return fed | {
        first: (results[port], variable(port)) if member else ([outputs[output]], f"[{expression}]")
    }


def _accepted(call: Call) -> bool:
    try:
        call.infer()
    except OpError:
        return False
    return True


def _too_large(call: Call) -> bool:
    """Whether a slip of the finger, as in a shape, would make far more data than the user brought."""
    inputs = members(call.inputs).values()
    if not _accepted(call) or any(isinstance(x, Spec) for x in inputs):
        return False
    made = sum(x.size for x in members(call.infer()).values())
    return made > limits.max_live_elements + 2 * sum(x.size for x in inputs)
