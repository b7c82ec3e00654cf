"""A matrix beside its memory, in any layout."""

import math
import os
import re
from pathlib import Path
from typing import Any

import ipywidgets
import traitlets

from opviz import dtypes, labels, samples
from opviz.errors import refusal
from opviz.labels import Spec, Tensor, TensorLike
from opviz.layouts.declarations import LAYOUTS, Format, find
from opviz.layouts.placements import place, placement
from opviz.plot.layout_pictures import COLORS, STEPS, LayoutPicture, placements_of
from opviz.plot.scenes import Event, Scene
from opviz.widgets import markup
from opviz.widgets.explorer import Explorer

_AT_ONCE = 2**18
"""Slots. The values of a larger tensor are laid out once the controls rest."""
_COUNTED = 2048
"""A made-up tensor of up to so many elements holds 0, 1, 2, ..., which float16 keeps exact."""
_DTYPES = ("float32", "float16", "bfloat16", "int8", "int4")
_EXAMPLES = {2: (36, 56), 4: (24, 3, 2, 2), 5: (24, 3, 2, 1, 2)}
_TOYS = {2: (5, 7), 4: (4, 3, 1, 2), 5: (4, 3, 2, 1, 1)}


class LayoutExplorer(Explorer):
    """The logical matrix beside its memory. Point at either to find the element in the other.

    `x` is plain, tiled, a spec or left out. The traits are the arguments of `ov.plot.layout`, with `shape`
    and `dtype` to try others than those of `x`. `location` is that of the marked element.

    >>> explorer = LayoutExplorer(shape=(20, 35), index=(17, 18))
    >>> explorer.location.offset
    786
    >>> explorer.close()
    """

    format = traitlets.Any("FRACTAL_NZ")
    other = traitlets.Any(None)
    shape = traitlets.Any()
    dtype = traitlets.Any()
    c0 = traitlets.CInt(None, allow_none=True)
    rows = traitlets.CInt(16)
    groups = traitlets.CInt(1)
    step = traitlets.Enum(list(STEPS), "all")
    color = traitlets.Enum(COLORS, "tiles")
    index = traitlets.Any(None)
    offset = traitlets.CInt(None, allow_none=True)
    location = traitlets.Any(read_only=True)

    def __init__(
        self,
        x: TensorLike = None,
        format: Format | None = None,
        *,
        origin: Format | None = None,
        **state: Any,
    ) -> None:
        self._x = None if x is None else labels.tensor_or_spec(x)
        self._built: dict[str, Any] = {}
        self._hovering = self._waiting = False
        self._source = None if self._x is None else placement(self._x) or place("ND", self._x, origin=origin)
        self._origin = origin
        start: dict[str, Any] = {"format": "FRACTAL_NZ" if format is None else format}
        if self._x is None or self._source is None:
            start |= {"shape": _EXAMPLES[_rank(start["format"]) or 2], "dtype": "float16"}
        else:
            start |= {"shape": self._source.shape, "dtype": self._x.dtype}
            if format is None and not self._source.layout.plain:
                start |= {"format": self._source.format, **self._source.settings._asdict()}
        super().__init__(**start | state)

    @traitlets.validate("shape")
    def _as_sizes(self, proposal: Any) -> tuple[int, ...]:
        value = proposal.value
        if isinstance(value, str):
            if not re.fullmatch(r"[\d\s,，x×*()\[\]]+", value, re.IGNORECASE):
                raise refusal("shape", f"shape is {value!r}", "type sizes, such as 40, 50")
            value = [int(size) for size in re.findall(r"\d+", value)]
        return labels.spec(value).shape

    @traitlets.validate("dtype")
    def _as_name(self, proposal: Any) -> str:
        return dtypes.resolve(proposal.value).name

    @traitlets.observe("index")
    def _leave_the_walk(self, change: Any) -> None:
        if change.new is not None:
            self.offset = None

    def controls(self) -> list[list[ipywidgets.Widget]]:
        self._menus = {
            name: ipywidgets.Dropdown(description=label)
            for name, label in (
                ("format", "layout"),
                ("other", "beside"),
                ("dtype", "dtype"),
                ("c0", "C0"),
                ("rows", "tile rows"),
            )
        }
        self._shape = ipywidgets.Text(description="shape", continuous_update=False, layout={"width": "170px"})
        self._groups = self.bind(
            ipywidgets.IntText(description="groups", layout={"width": "120px"}), "groups"
        )
        self._play = ipywidgets.Play(interval=200, show_repeat=False)
        self._slider = ipywidgets.IntSlider(description="walk", readout=False)
        inputs = [
            *self._menus.items(),
            ("shape", self._shape),
            ("offset", self._play),
            ("offset", self._slider),
        ]
        for name, control in inputs:
            control.observe(
                lambda change, name=name: self._changing or self.update(**{name: change.new}), "value"
            )
        toy = ipywidgets.Button(description="Toy 2×4", tooltip="A small tensor with small tiles, for a slide")
        toy.on_click(lambda _: self.update(shape=_TOYS[_rank(self.format) or 2], rows=2, c0=4, groups=1))
        steps = self.bind(ipywidgets.ToggleButtons(options=list(STEPS), description="step"), "step")
        color = self.bind(ipywidgets.Dropdown(options=COLORS, description="colour"), "color")
        format, other, dtype, c0, rows = self._menus.values()
        return [
            [format, other, color],
            [self._shape, dtype, c0, rows, self._groups, toy],
            [steps, self._play, self._slider],
        ]

    def scene(self) -> Scene:
        self._follow_the_state()
        if not self._hovering:
            self.picture.point(self.index, self.offset)
        self._hovering = False
        self.set_trait("location", self.picture.locations()[0])
        return self.picture.scene(self.step, self.color, self.offset)

    def on_event(self, event: Event) -> None:
        self.picture.on_event(event)
        self._hovering = event.kind == "point" and self.picture.pointed is not None
        if event.kind == "click":
            spot = self.picture.locations()[0]
            self.index, self.offset = spot and spot.index, None

    def settle(self) -> None:
        if self._waiting:
            self.picture.fill(self._tensor())
            self._waiting = False

    def readout(self) -> list[str]:
        return self.picture.readout() or [markup.hint("Point at either side; click to keep the mark.")]

    def code(self) -> str:
        placed = self.picture.placements[0]
        settings = {"c0": placed.c0 if placed.layout.uses("c0") else None}
        settings |= {
            "rows": None if self.rows == 16 else self.rows,
            "groups": (placed.settings.groups > 1 and placed.settings.groups) or None,
        }
        shared = {"format": placed.format, **settings, "origin": self._origin}
        view = {
            "other": self.other,
            "step": self.step,
            "color": self.color,
            "index": self.index,
            "offset": self.offset,
        }
        x = self._expression()
        lines = [f"tiled = ov.layouts.convert({x}, {_arguments(shared)})"]
        if self.offset is not None or self.index is not None:
            where = {"index": self.index} if self.offset is None else {"offset": self.offset}
            lines.append(f"ov.layouts.locate(tiled, {_arguments(where)})")
        view = {name: value for name, value in view.items() if value != self.trait_defaults(name)}
        return "\n".join([*lines, f"ov.plot.layout({x}, {_arguments(shared | view)})"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as PNG, SVG or PDF, or the walk through memory as GIF, by the suffix of `path`."""
        if Path(path).suffix.lower() != ".gif":
            return super().save(path)
        from opviz.plot.layout_figures import save_walk

        self.rest()
        with self._lock:
            save_walk(self.picture, path, self.step, self.color)

    def _follow_the_state(self) -> None:
        names = ("format", "other", "shape", "dtype", "c0", "rows", "groups")
        if self._built and self._built["shape"] == self.shape and self._built["format"] != self.format:
            self._suit_the_format()
        if (state := {name: getattr(self, name) for name in names}) == self._built:
            return
        formats = [self.format] if self.other is None else [self.format, self.other]
        logical = self._logical()
        origin = (
            self._source.origin if self._source and len(self._source.shape) == logical.ndim else self._origin
        )
        placements = placements_of(logical, formats, origin, c0=self.c0, rows=self.rows, groups=self.groups)
        waiting = bool(self._built) and placements[0].slots > _AT_ONCE
        picture = LayoutPicture(logical if waiting else self._tensor(), placements)
        if self._built:
            self.offset = self.offset if (self.offset or 0) < placements[0].slots else None
            self.index = self.index if self.shape == self._built["shape"] else None
        self.picture, self._built, self._waiting = picture, state, waiting

    def _suit_the_format(self) -> None:
        """A layout for another rank brings back `x` if that fits, and otherwise an example."""
        own = self._source.shape if self._source else None
        rank, before = _rank(self.format), _rank(self._built["format"])
        if rank != before and rank != len(self.shape) and (rank or self.shape != own):
            examples = _EXAMPLES if self.rows == 16 else _TOYS
            self.shape = own if own and rank in (0, len(own)) else examples[rank or 2]
            self.other, self.groups = None, 1

    def _sync_controls(self) -> None:
        super()._sync_controls()
        placed = self.picture.placements[0]
        formats = {
            layout.title: layout.name for layout in sorted(LAYOUTS.values(), key=lambda each: each.plain)
        }
        wider = {f"FRACTAL_NZ, C0 = {c0}": f"FRACTAL_NZ_C0_{c0}" for c0 in (16, 32)}
        choices: dict[str, dict[str, Any]] = {
            "format": formats,
            "other": {"nothing": None} | formats | wider,
            "dtype": {name: name for name in _DTYPES},
            "c0": {"32 bytes": None} | {str(size): size for size in (2, 4, 8, 16, 32, 64)},
            "rows": {str(size): size for size in (2, 4, 8, 16)},
        }
        for name, menu in self._menus.items():
            value, options = getattr(self, name), choices[name]
            if value not in options.values() and name in ("format", "other") and not find(value)[1]:
                value = find(value)[0].name
            options = options if value in options.values() else options | {str(value): value}
            if menu.options != tuple(options.items()):
                menu.options = tuple(options.items())
            menu.index = list(options.values()).index(value)
        self._shape.value = ", ".join(map(str, self.shape))
        self._groups.layout.display = (
            None if any(each.layout.grouped for each in self.picture.placements) else "none"
        )
        for control in (self._play, self._slider):
            control.max, control.value = max(placed.slots - 1, 0), self.offset or 0
        self._play.step, self._play.disabled = self.picture.stride(200), not placed.slots

    def _shows_x(self) -> bool:
        """Otherwise the picture is of a made-up tensor. Casting floats to integers would leave little to see."""
        if self._x is None or self._source is None or self.shape != self._source.shape:
            return False
        pair = (self._x.dtype, dtypes.resolve(self.dtype))
        return pair[0] == pair[1] or (not isinstance(self._x, Spec) and all(map(dtypes.is_float, pair)))

    def _counts(self) -> bool:
        return math.prod(self.shape) <= min(_COUNTED, 2 ** (dtypes.bits(dtypes.resolve(self.dtype)) - 1))

    def _logical(self) -> Spec:
        dims = self._source.dims if self._source and self._shows_x() else None
        return labels.spec(self.shape, self.dtype, dims)

    def _tensor(self) -> Tensor:
        if self._x is not None and self._shows_x():
            return self._x if isinstance(self._x, Spec) else labels.tensor(self._x, dtype=self.dtype)
        return samples.ramp(self.shape, dtype=self.dtype) if self._counts() else self._logical()

    def _expression(self) -> str:
        if self._x is not None and self._shows_x():
            return "x" if self._x.dtype.name == self.dtype else f"ov.tensor(x, dtype={self.dtype!r})"
        return f"ov.{'samples.ramp' if self._counts() else 'spec'}({self.shape}, dtype={self.dtype!r})"


def _rank(format: Format) -> int:
    """The rank that a format needs, or 0 if any will do."""
    layout, _ = find(format)
    return len(layout.axes) * layout.by_letter


def _arguments(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items() if value is not None)
