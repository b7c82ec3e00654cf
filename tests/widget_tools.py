"""Reading a widget as its user does, without a browser."""

import html
import json
import re

from opviz.plot.cells import Cells


def readout(widget):
    return "\n".join(html.unescape(re.sub("<[^>]*>", "", line)) for line in widget.readout())


def panel(widget, name):
    return widget.canvas.scene.panels[name]


def cells(panel):
    return next(mark for mark in panel.marks if isinstance(mark, Cells))


def painted(widget, name):
    """Each text that the canvas writes in or around a panel, with its place in pixels."""
    (sent,) = (sent for sent in json.loads(widget.canvas.drawing)["panels"] if sent["name"] == name)
    texts = [item for item in sent["around"] + sent["items"] if item["kind"] == "text"]
    return [pair for item in texts for pair in zip(item["lines"], item["points"], strict=False)]


def gesture(widget, **message):
    """A message as `canvas.js` sends it."""
    widget.canvas._handle_custom_msg(message, [])


def executed(code, **variables):
    exec(code, variables)
    return variables
