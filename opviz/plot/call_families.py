"""Which picture a call gets."""

import pkgutil

from opviz.ops.calls import Call
from opviz.plot.call_pictures import CallPicture

PICTURES = {
    "batch_norm": "opviz.plot.batch_norm_pictures:BatchNormPicture",
    "split_join": "opviz.plot.join_pictures:PiecesPicture",
    **dict.fromkeys(["Pack", "ConcatD", "ConcatV2D"], "opviz.plot.join_pictures:PackOrConcatPicture"),
    "DropOutGenMask": "opviz.plot.mask_pictures:DropoutPicture",
    "RandomChoiceWithMask": "opviz.plot.mask_pictures:ChoicePicture",
    "TruncatedNormal": "opviz.plot.normal_pictures:TruncatedNormalPicture",
    "LinSpace": "opviz.plot.line_pictures:LinePicture",
    "matmul": "opviz.plot.matmul_pictures:MatmulPicture",
    "SimulatedQuantize": "opviz.plot.staircase_pictures:SimulationPicture",
    "FakeQuant": "opviz.plot.staircase_pictures:FakeQuantPicture",
    "layout": "opviz.plot.transdata_pictures:TransDataPicture",
    "reduce": "opviz.plot.reduce_pictures:ReducePicture",
}
"""By op name or else by family. Each is imported when it is first needed."""


def picture_of(call: Call) -> CallPicture:
    """Its family's picture, or the general one for a call that is refused or whose family has none."""
    path = PICTURES.get(call.op) or PICTURES.get(call.declaration.family)
    refused = any(problem.level == "error" for problem in call.check())
    return CallPicture(call) if refused or path is None else pkgutil.resolve_name(path)(call)
