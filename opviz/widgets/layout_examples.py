"""Shapes that show a layout well: a few tiles each way, and some padding."""

from typing import TypeAlias

from opviz.layouts.declarations import Format, find

Shape: TypeAlias = tuple[int, ...]

TOY = {"rows": 2, "c0": 4}
"""Tiles that fit a slide."""
_EXAMPLES: dict[str | int, tuple[Shape, Shape]] = {
    0: ((36, 56), (5, 7)),
    4: ((2, 3, 2, 2), (2, 3, 2, 2)),
    5: ((1, 3, 2, 2, 2), (1, 3, 2, 2, 2)),
    "NC1HWC0": ((2, 20, 3, 3), (2, 6, 2, 2)),
    "NDC1HWC0": ((1, 20, 2, 3, 3), (1, 6, 2, 2, 2)),
    "FRACTAL_Z": ((40, 24, 1, 2), (5, 3, 1, 2)),
    "FRACTAL_Z_3D": ((40, 12, 2, 1, 2), (5, 3, 2, 1, 1)),
    "FRACTAL_Z_C04": ((40, 3, 3, 3), (5, 3, 1, 2)),
}
"""By name or else by rank: for real tiles, and for toy ones."""


def examples(format: Format) -> tuple[Shape, Shape]:
    return _EXAMPLES.get(find(format)[0].name) or _EXAMPLES[_rank(format)]


def fits(format: Format, shape: Shape) -> bool:
    return _rank(format) in (0, len(shape))


def _rank(format: Format) -> int:
    """The rank that a format needs, or 0 if any will do."""
    layout, _ = find(format)
    return len(layout.axes) * layout.by_letter
