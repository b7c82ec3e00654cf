"""Pointing at a result of each family shows what made it."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

PRODUCT = "x1=np.float32([[[1, 2], [3, 4]]]), x2=np.float32([[[5, 6], [7, 8]]])"


@pytest.mark.parametrize(
    ("call", "place", "text"),
    [
        ("'Pack', x=[[[1, 2]], [[3, 4]]]", ("y", 1.5, 1.5), "x[1][0, 1]"),
        ("'ConcatD', x=[[[1, 2]], [[3]]], concat_dim=1", ("y", 2.5, 0.5), "x[1][0, 0]"),
        ("'DropOutGenMask', shape=[2, 8], prob=1.0, seed=1", ("elements", 0.5, 1.5), "255"),
        ("'RandomChoiceWithMask', x=[[False, True]], count=2, seed=1", ("y", 0.5, 1.5), "filler"),
        ("'TruncatedNormal', shape=[2, 2], seed=1", ("y", 0.5, 0.5), "counter"),
        ("'LinSpace', start=0.0, stop=1.0, num=5", ("output", 3.5, 0.5), "0.75"),
        (f"'TransposeBatchMatMul', {PRODUCT}", ("y", 1.5, 1.5), "= 50"),
        (
            "'SimulatedQuantize', data=np.float32([[0.3, 9]]), dom_scale=0.5, clip_min=-7, clip_max=7",
            ("y", 1.5, 0.5),
            "3.5",
        ),
    ],
)
def test_pointing(notebook, call, place, text):
    widget = notebook.show(f"ov.show(ov.call({call}))")
    expect(widget.readout).not_to_contain_text(text)
    before = widget.pixels()
    widget.point(*place)
    expect(widget.readout).to_contain_text(text)
    assert widget.pixels() != before


def test_the_aclnn_view_marks_the_calls_kernel(notebook):
    widget = notebook.show("ov.widgets.OpBuilder('TransposeBatchMatMul')")
    widget.root.get_by_text("The aclnn view").click()
    expect(widget.root.locator("tr.opviz-marked").first).to_contain_text("float16")
