"""Small things done to ipywidgets controls."""

import math
from typing import Any

import ipywidgets


def row(*controls: ipywidgets.Widget) -> ipywidgets.HBox:
    """Controls side by side, which wrap in a narrow column."""
    return ipywidgets.HBox(controls, _dom_classes=["opviz-row"])


def discard(widget: ipywidgets.Widget) -> None:
    """Close a widget and all that it holds. ipywidgets keeps each one alive until it is closed."""
    parts = [
        *getattr(widget, "children", ()),
        getattr(widget, "layout", None),
        getattr(widget, "style", None),
    ]
    widget.close()
    for part in parts:
        if isinstance(part, ipywidgets.Widget):
            discard(part)


def as_shown(control: ipywidgets.Widget, value: Any) -> Any:
    """The value that a control would hold. In the browser a slider moves to its nearest step, and reports it.

    >>> as_shown(ipywidgets.FloatSlider(min=0, max=1, step=0.25), 0.3)
    0.25
    """
    if isinstance(control, ipywidgets.FloatLogSlider):
        exponent = math.log(value, control.base) if value > 0 else control.min
        return control.base ** _nearest_step(control, exponent)
    is_slider = isinstance(control, ipywidgets.FloatSlider | ipywidgets.IntSlider)
    return _nearest_step(control, value) if is_slider else value


def _nearest_step(slider: Any, place: float) -> float:
    place = min(slider.max, max(slider.min, place))
    return (
        round(slider.min + round((place - slider.min) / slider.step) * slider.step, 12)
        if slider.step
        else place
    )
