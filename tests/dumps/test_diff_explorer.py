import numpy as np

import opviz as ov
from tests.dumps.tiling import normal
from tests.widget_tools import executed, readout


def test_a_comparison_is_shown_under_its_own_tolerance():
    golden = normal(20, 35)
    assert "passes" in readout(ov.show(ov.compare(golden + 1, golden, atol=2)))
    assert "fails" in readout(ov.show(ov.compare(golden + 1, golden)))


def test_an_element_of_a_call_shows_the_inputs_that_made_it():
    x = np.float32([[1, 2, 3], [40, 50, 60]])
    call, actual = ov.call("ReduceSumD", x=x, axes=[1]), np.float32([6, 151])
    explorer = ov.widgets.DiffExplorer(actual, call, index=(1,))
    assert "40 + 50 + 60" in readout(explorer)
    assert executed(explorer.code(), ov=ov, actual=actual, call=call)["result"].worst(1) == [(1,)]
