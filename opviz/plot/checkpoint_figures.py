"""The figure of a whole model's sweep."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from xarray import Dataset

from opviz.plot.painter import draw
from opviz.plot.sweep_pictures import PAGE_ROWS, SweepPicture


def sweep(
    table: Dataset, scheme: str | None = None, *, sort_by: str = "sqnr_db", ax: Axes | None = None
) -> Figure | Axes:
    """Draw what `ov.quant.sweep` returned: the schemes, the map of layers, and the worst tensors.

    The worst are those under `scheme`, by default the smallest. Given `ax`, only the map is drawn.

    >>> import opviz as ov
    >>> table = ov.quant.sweep({"fc.weight": [[0.3, 1.0]]}, ["int4", "int8"], progress=False)
    >>> [ax.get_label() for ax in sweep(table).axes]
    ['schemes', 'map', 'ranking']
    """
    picture = SweepPicture(table)
    if ax is not None:
        return draw(picture.scene(picture.map()), ax)
    scheme = scheme or picture.smallest_scheme
    worst = picture.ranked(scheme, picture.ranking(scheme, sort_by)[:PAGE_ROWS], sort_by)
    return draw(picture.scene(picture.spread(), picture.map(), worst))
