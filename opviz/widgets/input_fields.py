"""The builder's field for one input: a sample, typed values, a notebook variable or a checkpoint's tensor."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import ipywidgets
from IPython import get_ipython

from opviz import dtypes, labels, limits, samples
from opviz.errors import OpError, refusal, suggest
from opviz.io.checkpoints import Checkpoint, checkpoint
from opviz.labels import Spec
from opviz.ops.schema import Input
from opviz.ops.snippets import literal
from opviz.widgets import typed

_SAMPLES = {f"sample: {name}": name for name in ("ramp", "activations", "weights", "mask")}
_PROMPTS = {
    "given": "",
    "values": "1 2; 3 4",
    **dict.fromkeys(_SAMPLES, "shape, such as 2, 3"),
    "variable": "a name in this notebook",
    "checkpoint": "tensor name",
    "shape only": "shape, such as 128, 512",
    "none": "",
}
_MOST_TYPED_OUT, _MOST_OFFERED = 256, 2000


class Argument(NamedTuple):
    """An input's value, and Python that gives it. With no expression, the code writes the values out."""

    value: Any
    expression: str | None = None
    origin: str = "given"


class InputField(ipywidgets.HBox):
    """On a port that takes a list, a bar parts the members: `1 2 | 3 4`."""

    def __init__(
        self, name: str, port: Input, given: Argument, optional: bool, edit: Callable[..., None]
    ) -> None:
        self.name, self.port, self.given, self.argument = name, port, given, given
        self.failure: Exception | None = None
        """Why the controls cannot be read. `argument` is then the last that could."""
        self._opened: tuple[str, Checkpoint] | None = None
        self._bare = port.plain is not None and all(
            x.ndim <= 1 and not labels.is_named(x.dims) for x in self._members()
        )
        """Whether it is a number or a list of numbers, which need no labels."""
        absent = {"given": given.value is None, "none": not optional}
        sources = [(given.origin if s == "given" else s, s) for s in _PROMPTS if not absent.get(s)]
        self.source = ipywidgets.Dropdown(options=sources, description=name)
        self.store = ipywidgets.Combobox(placeholder="variable, hub id or path", continuous_update=False)
        self.text = ipywidgets.Combobox(_dom_classes=["opviz-wide"])
        self.dims = ipywidgets.Text(_dom_classes=["opviz-short"])
        self.dtype = ipywidgets.Dropdown(options=[("dtype", ""), *((n, n) for n in dtypes.BY_NAME)])
        self.source.tooltip = port.doc
        self.dims.tooltip, self.dtype.tooltip = f"The dim names of {name}", f"The dtype of {name}"
        super().__init__(
            [self.source, self.store, self.text, self.dims, self.dtype], _dom_classes=["opviz-input"]
        )

        if given.value is None:
            self.source.value = "none" if optional else "values"
        elif self._bare and not given.expression and self._typed_out():
            self.source.value = "values"
        self._prepare()
        for control in self.children:
            control.observe(lambda change: edit(self._follow, change.owner), "value")

    def _follow(self, control: ipywidgets.Widget) -> None:
        if control is self.source:
            self._prepare()
        try:
            self.argument, self.failure = self._read(), None
        except OpError as cause:
            first = cause.problems[0]
            self.failure = refusal(first.rule, f"In {self.name}, {first.message}", first.fix)
        except (OSError, ValueError) as cause:
            self.failure = cause
        self.dims.placeholder = " ".join(map(str, self._usual_dims())) or "dims"

    def _prepare(self) -> None:
        """Fill the controls for the chosen source, to stay as near to the present tensor as it can."""
        source, members = self.source.value, self._members()
        shapes = " | ".join(typed.items_text(x.shape) for x in members) if members else "2, 3"
        by_shape = source in _SAMPLES or source == "shape only"
        self.text.value = shapes if by_shape else self._typed_out() if source == "values" else ""
        self.text.placeholder = _PROMPTS[source] + " | …" * self.port.dynamic
        self.text.tooltip = (
            f"{self.name}: {self.port.doc}" + " A bar | parts the tensors." * self.port.dynamic
        )
        self.text.options = _variables(_is_tensor) if source == "variable" else ()
        if source == "variable" and self.text.options:
            self.text.value = self.name if self.name in self.text.options else self.text.options[0]
        self.text.disabled = source == "given"
        if source == "given":
            given = labels.as_list(self.given.value) if self.port.dynamic else [self.given.value]
            self.text.placeholder = " | ".join(map(labels.describe, given[:8]))
        if source == "checkpoint":
            self.store.options = _variables(lambda value: isinstance(value, Checkpoint))
            self.store.value = self.store.value or next(iter(self.store.options), "")
        inherits = members and source in (*_SAMPLES, "shape only", "values") and source != "sample: mask"
        is_mask = members and members[0].dtype == bool and source in _SAMPLES
        is_plain = members and self._bare and members[0].dtype == self.port.plain and source == "values"
        self.dtype.value = members[0].dtype.name if inherits and not is_mask and not is_plain else ""
        self.dims.value, self.dims.placeholder = "", " ".join(map(str, self._usual_dims())) or "dims"
        labelled = source != "none" and not self._bare
        shown = {self.store: source == "checkpoint", self.text: source != "none", self.dims: labelled}
        for control, wanted in (shown | {self.dtype: source != "none"}).items():
            control.layout.display = None if wanted else "none"

    def _read(self) -> Argument:
        source = self.source.value
        if source == "none":
            return Argument(None)
        if source == "given":
            whole = [self.given]
        else:
            texts = self.text.value.split("|") if self.port.dynamic else [self.text.value]
            if len(texts) > limits.max_list_length:
                raise refusal(
                    "list-limit", f"there are {len(texts)} tensors", "raise ov.limits.max_list_length"
                )
            whole = [self._member(source, text.strip(), seed) for seed, text in enumerate(texts)]
        value, expression, _ = whole[0]
        if self.port.dynamic and len(whole) == 1 and isinstance(value, list | tuple):
            if not self.dims.value.strip() and not self.dtype.value:
                return whole[0]
            whole = [Argument(x, expression and f"{expression}[{i}]") for i, x in enumerate(value)]
        if source in ("given", "variable", "checkpoint"):
            whole = [self._relabelled(member) for member in whole]
        if not self.port.dynamic:
            return whole[0]
        expressions = [member.expression for member in whole]
        listed = f"[{', '.join(map(str, expressions))}]" if all(expressions) else None
        return Argument([member.value for member in whole], listed)

    def _member(self, source: str, text: str, seed: int) -> Argument:
        if source == "variable":
            return Argument(_variable(text), text)
        if source == "checkpoint":
            return self._weight(text)
        if source == "values":
            values = typed.values(text)
            if self._bare and not self.dtype.value:
                return Argument(values)
            x = labels.tensor(values)
            return Argument(typed.exactly(x, **self._labels(x.ndim)))
        shape = labels.integers(typed.items(text.replace("×", " ").replace("x", " ")), "the shape")
        options = self._labels(len(shape))
        if source == "shape only":
            return Argument(labels.spec(shape, **options))
        if math.prod(shape) > limits.max_live_elements:
            message = f"a sample of {math.prod(shape):,} elements is too large to make as you type"
            raise refusal("size-limit", message, 'choose "shape only", or raise ov.limits.max_live_elements')
        name = _SAMPLES[source]
        options |= {"seed": seed} if seed and name != "ramp" else {}
        if name == "mask":
            options.pop("dtype", None)
        return Argument(
            getattr(samples, name)(shape, **options), f"ov.samples.{name}({shape}{_keywords(options)})"
        )

    def _weight(self, name: str) -> Argument:
        source = self.store.value.strip()
        if not source:
            raise refusal(
                "checkpoint", "no checkpoint is named", "type a variable, a hub id or a path, then Enter"
            )
        if isinstance(weights := _namespace().get(source), Mapping):
            expression = source
        else:
            if not self._opened or self._opened[0] != source:
                self._opened = source, checkpoint(source)
            weights, expression = self._opened[1], f"ov.checkpoint({literal(source)})"
        self.text.options = [str(key) for key in weights if name in str(key)][:_MOST_OFFERED]
        if not name:
            raise refusal("checkpoint", "no tensor is named", f"choose one of the {len(weights)} in {source}")
        if name not in weights:
            raise refusal(
                "checkpoint", f"{source} has no tensor {name!r}", suggest(name, self.text.options or weights)
            )
        return Argument(weights[name], f"{expression}[{literal(name)}]")

    def _labels(self, rank: int | None = None) -> dict[str, Any]:
        """The dims and dtype asked for. A new tensor of the same `rank` inherits the present dims."""
        usual = self._usual_dims()
        dims = self.dims.value.strip() or (list(usual) if len(usual) == rank else None)
        return {name: value for name, value in (("dims", dims), ("dtype", self.dtype.value)) if value}

    def _relabelled(self, member: Argument) -> Argument:
        if not (options := self._labels()):
            return member
        x, expression, _ = member
        if isinstance(x, Spec):
            dims, dtype = options.get("dims", x.dims), options.get("dtype", x.dtype)
            return Argument(labels.spec(x.shape, dims=dims, dtype=dtype))
        return Argument(
            labels.tensor(x, **options), expression and f"ov.tensor({expression}{_keywords(options)})"
        )

    def _members(self) -> list[Any]:
        """The tensors last read, or none if they could not be."""
        try:
            parsed = [] if self.argument.value is None else self.port.parse(self.argument.value, self.name)
        except OpError:
            return []
        return parsed if isinstance(parsed, list) else [parsed]

    def _usual_dims(self) -> tuple[Any, ...]:
        dims = next((x.dims for x in self._members()), ())
        return () if dims == labels.dim_names(None, len(dims)) else dims

    def _typed_out(self) -> str:
        members = self._members()
        if any(isinstance(x, Spec) for x in members) or sum(x.size for x in members) > _MOST_TYPED_OUT:
            return ""
        return " | ".join(map(typed.values_text, members))


def _keywords(options: Mapping[str, Any]) -> str:
    return "".join(f", {name}={literal(value)}" for name, value in options.items())


def _namespace() -> Mapping[str, Any]:
    shell = get_ipython()
    return shell.user_ns if shell else {}


def _variables(wanted: Callable[[Any], bool]) -> list[str]:
    return sorted(name for name, value in list(_namespace().items()) if name[0] != "_" and wanted(value))


def _is_tensor(value: Any) -> bool:
    member = value[0] if isinstance(value, list | tuple) and value else value
    return all(hasattr(type(member), name) for name in ("ndim", "size"))


def _variable(name: str) -> Any:
    if name not in _namespace():
        tensors = _variables(_is_tensor)
        fix = suggest(name, tensors) if tensors else "make a tensor in a cell first"
        raise refusal(
            "variable", f"the notebook has no variable {name!r}" if name else "no variable is named", fix
        )
    return _namespace()[name]
