"""The figure of a reduction."""

from typing import Any

from matplotlib.figure import Figure

from opviz.labels import Axes, TensorLike
from opviz.ops.calls import Call
from opviz.plot.call_figures import call
from opviz.plot.reduce_pictures import reduction_named


def reduction(
    x: TensorLike, axes: Axes = (), keep_dims: bool = False, *, op: str = "ReduceSumD", index: Any = None
) -> Figure:
    """x beside its reduction, each group coloured like its output. `index` picks an output to explain.

    >>> figure = reduction([[1.0, 2.0], [3.0, 4.0]], axes=1, op="max")
    >>> figure.texts[0].get_text()
    'ReduceMaxD over dim_1'
    """
    return call(Call(reduction_named(op), x=x, axes=axes, keep_dims=keep_dims), index=index)
