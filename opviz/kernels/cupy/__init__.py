"""Every op on a CUDA device. Each .py file plans the launches of the kernels in the .cu file beside it.

Only `device.py`, `compiler.py` and `health.py` touch CuPy, and none of them imports it before it is needed.
"""

from opviz.kernels.cupy.batch_norm import bn_reduce, bn_reduce_grad, bn_update, bn_update_grad
from opviz.kernels.cupy.device import to_device
from opviz.kernels.cupy.fake_quantization import best_bounds, block_bounds, error_sums, fake_quant, histogram
from opviz.kernels.cupy.generators import dropout_mask, linspace, random_choice, truncated_normal
from opviz.kernels.cupy.health import device_present, faults, obstacle
from opviz.kernels.cupy.joins import concat, split
from opviz.kernels.cupy.matmul import batch_matmul
from opviz.kernels.cupy.reductions import reduce
from opviz.kernels.cupy.simulated_quantize import simulated_quantize
from opviz.kernels.cupy.transdata import tile, untile
from opviz.labels import to_host

__all__ = [
    "batch_matmul",
    "best_bounds",
    "block_bounds",
    "bn_reduce",
    "bn_reduce_grad",
    "bn_update",
    "bn_update_grad",
    "concat",
    "device_present",
    "dropout_mask",
    "error_sums",
    "fake_quant",
    "faults",
    "histogram",
    "linspace",
    "obstacle",
    "random_choice",
    "reduce",
    "simulated_quantize",
    "split",
    "tile",
    "to_device",
    "to_host",
    "truncated_normal",
    "untile",
]
