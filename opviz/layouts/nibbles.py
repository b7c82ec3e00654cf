"""4-bit types take a byte each in NumPy. On the device two share a byte, the first in its low half."""

import numpy as np


def packed(array: np.ndarray) -> np.ndarray:
    """The device's bytes for a 4-bit array, flat. An odd count ends in a zero.

    >>> from opviz.dtypes import resolve
    >>> packed(np.array([1, -1, 2], resolve("int4"))).tobytes().hex()
    'f102'
    """
    halves = array.ravel().view(np.uint8)
    octets = halves[::2] & 0xF
    octets[: halves.size // 2] |= halves[1::2] << 4
    return octets


def unpacked(octets: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The 4-bit values in uint8 `octets`, whose last dim doubles."""
    halves = np.stack([octets & 0xF, octets >> 4], axis=-1)
    return halves.reshape(*octets.shape[:-1], 2 * octets.shape[-1]).view(dtype)
