"""The axis along one side of a folded tensor, which says what index each dim has there."""

import math
from collections.abc import Hashable, Mapping, Sequence

from opviz.plot.folding import Side
from opviz.plot.lettering import SMALL, shortened
from opviz.plot.palette import MUTED
from opviz.plot.scenes import Axis, Nesting
from opviz.plot.ticks import round_indices

_MOST_BLOCKS, _MOST_TICKS = 16, 26


def dim_axis(side: Side, window: range, dims: Sequence[Hashable], colors: Mapping[Hashable, str]) -> Axis:
    """Several dims get a line each, unless their blocks are too many: then a tick lists the outer indices."""
    words = [(str(dims[axis]), colors.get(dims[axis], MUTED)) for axis in side.axes]
    if len(words) < 2:
        return Axis(window.start, window.stop, words, ticks=None if words else {})
    inner = side.sizes[-1]
    blocks = _blocks(window, inner)
    if len(blocks) > _MOST_BLOCKS or len(words) > 4:
        firsts = [count * inner for count in round_indices(blocks.start, blocks.stop, 32)]
        indices = {first + inner / 2: list(side.indices(first).values())[:-1] for first in firsts}
        ticks = {place: ",".join(map(str, index)) + ",:" for place, index in indices.items()}
        return Axis(window.start, window.stop, words, ticks=ticks)

    lines = []
    for level, (name, color) in enumerate(words):
        name, innermost = shortened(name, 70, SMALL), level == len(words) - 1
        size = inner if innermost else math.prod(side.sizes[level + 1 :])
        texts = {i: name if innermost else f"{name}={i % side.sizes[level]}" for i in _blocks(window, size)}
        lines.append((color, [(i * size, (i + 1) * size, text) for i, text in texts.items()]))
    step = round_indices(0, len(window), _MOST_TICKS).step
    ticks = {
        block * inner + i + 0.5: str(i)
        for block in blocks
        for first in [max(window.start - block * inner, 0) // step * step]
        for i in range(first, min(max(inner - step + 1, 1), first + len(window) + step), step)
    }
    return Axis(window.start, window.stop, Nesting(lines), ticks=ticks)


def _blocks(window: range, size: int) -> range:
    """The numbers of the blocks of this size that reach into the window."""
    return range(window.start // size, -(-window.stop // size))
