import itertools
from collections.abc import Sequence

import numpy as np

from opviz.kernels.numba.copies import copy


def concat(parts: Sequence[np.ndarray]) -> np.ndarray:
    *cuts, width = itertools.accumulate(part.shape[1] for part in parts)
    y = np.empty((len(parts[0]), width), parts[0].dtype)
    copy(zip(np.split(y, cuts, axis=1), parts, strict=True))
    return y


def split(x: np.ndarray, count: int) -> list[np.ndarray]:
    views = np.split(x, count, axis=1)
    parts = [np.empty(view.shape, x.dtype) for view in views]
    copy(zip(parts, views, strict=True))
    return parts
