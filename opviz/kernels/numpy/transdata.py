import numpy as np

from opviz.kernels.plans import Tiling


def tile(x: np.ndarray, tiling: Tiling) -> np.ndarray:
    """Pad, split and permute the bits of `x`, which has the shape `tiling.shape`."""
    if tiling.padded != tiling.shape:
        padded = np.zeros(tiling.padded, x.dtype)
        padded[tuple(map(slice, tiling.shape))] = x
        x = padded
    return x.reshape(tiling.factors).transpose(tiling.order).copy()


def untile(x: np.ndarray, tiling: Tiling) -> np.ndarray:
    """The way back from the shape `tiling.tiled`. The padding is dropped, whatever it holds."""
    padded = x.transpose(np.argsort(tiling.order)).copy().reshape(tiling.padded)
    return np.ascontiguousarray(padded[tuple(map(slice, tiling.shape))])
