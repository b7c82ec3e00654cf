"""Which picture a call gets."""

import pkgutil

from opviz.ops.calls import Call
from opviz.plot.call_pictures import CallPicture

PICTURES = {
    "reduce": "opviz.plot.reduce_pictures:ReducePicture",
}
"""By op name or else by family. Each is imported when it is first needed."""


def picture_of(call: Call) -> CallPicture:
    """Its family's picture, or the general one for a call that is refused or whose family has none."""
    path = PICTURES.get(call.op) or PICTURES.get(call.declaration.family)
    refused = any(problem.level == "error" for problem in call.check())
    return CallPicture(call) if refused or path is None else pkgutil.resolve_name(path)(call)
