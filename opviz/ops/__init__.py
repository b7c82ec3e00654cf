"""The ops, each a function of its inputs and attributes. Several outputs come as a named tuple."""

from opviz.ops.batch_norm import *
from opviz.ops.fake_quant import *
from opviz.ops.joins import *
from opviz.ops.line import *
from opviz.ops.matmul import *
from opviz.ops.random import *
from opviz.ops.reductions import *
from opviz.ops.schema import DECLARATIONS
from opviz.ops.simulated_quantize import *
from opviz.ops.transdata import *


def names() -> list[str]:
    """Every op's name, in alphabetical order."""
    return sorted(DECLARATIONS)
