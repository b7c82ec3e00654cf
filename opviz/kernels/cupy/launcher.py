"""The one way to start a kernel. CuPy checks no argument, so this does."""

import math
from typing import Any

import numpy as np

from opviz.kernels.cupy import device
from opviz.kernels.cupy.declarations import NUMBERS, Parameter, kernels, struct
from opviz.kernels.cupy.device import Array

BLOCK = 256
MAX_BLOCKS = 2**20
PACK_BYTES = 16
"""The most that a thread can load or store at once."""

_NAMES = {dtype: name for name, dtype in NUMBERS.items()}


def launch(name: str, threads: int, *arguments: Any, **template: Any) -> None:
    """Run a kernel over `threads` pieces of work. As in C++, the arguments imply template types."""
    if not threads:
        return
    kernel = kernels()[name]
    values = []
    for parameter, argument in zip(kernel.parameters, arguments, strict=True):
        type_name = parameter.type
        if type_name in kernel.template:
            type_name = template.get(type_name) or template.setdefault(type_name, _type_of(argument))
        values.append(_typed(parameter, type_name, argument))
    if kernel.template:
        name += f"<{', '.join([str(template[key]) for key in kernel.template])}>"
    blocks = min(-(-threads // BLOCK), MAX_BLOCKS)
    device.kernel(kernel.file, name)((blocks,), (BLOCK,), tuple(values))


def pack_width(arrays: tuple[Array, ...], *lengths: int) -> int:
    """The most elements to a pack that divide all `lengths` and leave every array's packs aligned."""
    offsets = [array.data.ptr // array.itemsize for array in arrays]
    return math.gcd(*[PACK_BYTES // array.itemsize for array in arrays], *offsets, *lengths)


def word_of(size: int) -> str:
    """The type that moves `size` bytes unread."""
    return "Pack<u64, 2>" if size == 16 else f"u{8 * size}"


def _type_of(argument: Any) -> str:
    return _NAMES[argument.dtype] if hasattr(argument, "dtype") else type(argument).__name__


def _typed(parameter: Parameter, type_name: str, argument: Any) -> Any:
    if not parameter.pointer:
        return NUMBERS[type_name].type(argument) if type_name in NUMBERS else struct(type_name, argument)
    if argument is None:
        return np.uint64(0)
    if isinstance(argument, np.ndarray) or not argument.flags.c_contiguous:
        raise TypeError(f"{parameter.name} must be a C-contiguous device array")
    if type_name != "void" and argument.dtype != NUMBERS[type_name]:
        raise TypeError(f"{parameter.name} must be {NUMBERS[type_name]}, not {argument.dtype}")
    return argument
