"""The figure of a comparison."""

from typing import Any

from matplotlib.figure import Figure

from opviz.diagnosis.comparison import Comparison, comparison_of
from opviz.labels import TensorLike
from opviz.layouts.declarations import Format
from opviz.ops.calls import Call
from opviz.plot.diff_pictures import DiffPicture
from opviz.plot.painter import draw


def diff(
    actual: TensorLike | Comparison,
    golden: TensorLike | Call = None,
    *,
    index: Any = None,
    format: Format | None = None,
    **options: Any,
) -> Figure:
    """The error in logical and in memory order, with the verdict and the diagnoses.

    It takes a result of `ov.compare`, or that function's arguments. `index` marks an element other than the
    worst. `format` lays the memory panel out as another layout would.

    >>> figure = diff([[1, 2], [3, 5]], [[1, 2], [3, 4]])
    >>> [ax.get_label() for ax in figure.axes]
    ['error', 'memory', 'actual', 'golden']
    """
    picture = DiffPicture(comparison_of(actual, golden, **options))
    picture.lay_out(format)
    picture.point(next(iter(picture.worst), None) if index is None else index)
    return draw(picture.slide())
