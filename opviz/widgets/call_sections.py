"""What can be unfolded under the picture of a call."""

from collections.abc import Callable

from opviz.ops.calls import Call
from opviz.widgets import markup


def _explanation(call: Call) -> markup.Html:
    return markup.tag("pre", call.explain(), css="opviz-text")


SECTIONS: dict[str, Callable[[Call], markup.Html | None]] = {
    "In words": _explanation,
}
"""By heading. The call may be invalid, and None means that the section has nothing to say about it."""
