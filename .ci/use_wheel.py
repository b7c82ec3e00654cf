"""Run an op and a widget from the installed wheel, and look for the files that it must ship."""

import importlib.util
from pathlib import Path

import opviz as ov

package, checkout = Path(ov.__file__).parent, Path(__file__).parents[1]
assert checkout not in package.parents
assert not importlib.util.find_spec("numba")

assert ov.ops.ReduceSumD(ov.samples.ramp((2, 2)), axes=1).values.tolist() == [1.0, 5.0]
for widget in (ov.widgets.ClipExplorer(ov.samples.weights()), ov.widgets.OpBuilder()):
    widget.save("picture.png")
    assert not widget.error and Path("picture.png").stat().st_size > 5000

for pattern in ("*.js", "*.css", "*.cu", "*.cuh", "*.pyi", "py.typed", "*.ipynb"):
    source = checkout / ("notebooks" if pattern == "*.ipynb" else "opviz")
    wanted = {path.name for path in source.rglob(pattern)}
    assert wanted and wanted == {path.name for path in package.rglob(pattern)}, pattern
