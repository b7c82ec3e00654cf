import numpy as np
import pytest
from matplotlib.figure import Figure

import opviz as ov
from opviz.plot.scenes import Event
from opviz.plot.sweep_pictures import MAP_ROWS, SweepPicture
from tests.models import tiny_gpt, truncate, write_checkpoint

FC = "h.0.mlp.c_fc.weight"
SCHEMES = ["int8:channel", "int4:g64"]


@pytest.fixture
def model(tmp_path):
    return write_checkpoint(tmp_path, tiny_gpt(layers=6), model_type="gpt2")


def labels(explorer, panel):
    return list(explorer.canvas.scene.panels[panel].y.ticks.values())


def test_the_map_folds_layers_and_the_ranking_is_worst_first(model):
    explorer = ov.widgets.CheckpointExplorer(model, SCHEMES, scheme="int8:channel")
    assert labels(explorer, "map") == ["h.*.attn.c_proj ×6", "h.*.mlp.c_fc ×6", "wte †"]
    assert labels(explorer, "ranking")[0] == "h.0.mlp.c_fc"
    explorer.handle(Event("click", "ranking", 3.5, -0.5))
    assert (explorer.sort_by, labels(explorer, "ranking")[0]) == ("elements", "wte †")
    explorer.page = 99
    assert (explorer.page, len(labels(explorer, "ranking"))) == (2, 5)
    explorer.pattern = "nothing"
    assert (labels(explorer, "ranking"), explorer.error) == ([], "")


@pytest.mark.parametrize(
    "scheme", ["int8:channel", "int4:g64", "int4:g64:asym:f16:mse", "int4:percentile", "nvfp4"]
)
def test_a_click_opens_the_cells_worst_tensor_with_the_same_figure(model, scheme):
    explorer = ov.widgets.CheckpointExplorer(ov.quant.sweep(model, ["int2", scheme]))
    explorer.handle(Event("click", "map", 0.5, 2.5))
    explorer.handle(Event("click", "map", 1.5, 1.5))
    column = explorer.table.sqnr_db.sel(scheme=scheme)
    assert explorer.tensor == column[["c_fc" in name for name in column.tensor.values]].idxmin()
    assert (explorer.scheme, len(labels(explorer, "ranking"))) == (scheme, 6)
    explorer.clip_explorer.rest()
    assert explorer.clip_explorer.sqnr_db == pytest.approx(column.loc[explorer.tensor].item(), abs=0.01)


def test_the_code_reproduces_the_state(model):
    explorer = ov.widgets.CheckpointExplorer(model, SCHEMES, tensor=FC, page=2)
    *setup, last = explorer.code().splitlines()
    variables = {"ov": ov}
    exec("\n".join([*setup, f"again = {last}"]), variables)
    assert (variables["again"].tensor, variables["again"].page) == (FC, 2)


def test_errors_show_and_the_state_stays(model):
    explorer = ov.widgets.CheckpointExplorer(model, SCHEMES)
    explorer.tensor = "h.0.mlp.cfc.weight"
    assert FC in explorer.error and explorer.tensor is None
    truncate(model / "model.safetensors")
    explorer.tensor = FC
    assert "truncated" in explorer.error and explorer.tensor is None


def test_many_tensors_give_a_small_picture_that_keeps_the_worst():
    one = ov.quant.sweep({"w": np.random.default_rng(0).normal(size=(4, 64))}, SCHEMES)
    names = [f"block{i % 100}.experts.{i}.weight" for i in range(9000)]
    table = one.isel(tensor=[0] * 9000).assign_coords(tensor=names)
    table.sqnr_db[7777] = 1
    picture = SweepPicture(table)
    assert len(picture.families) == MAP_ROWS and "block77.experts.*.weight" in picture.families
    assert picture.ranking("int4:g64")[0] == 7777


def test_the_figure_draws_exact_and_undefined_tensors():
    table = ov.quant.sweep({"zero": np.zeros((2, 64)), "$one": np.full((2, 64), 7.0)}, ["int4"])
    assert ov.plot.sweep(table).png().startswith(b"\x89PNG")
    ax = ov.plot.sweep(table, ax=Figure().subplots())
    assert {"n/a", "exact"} <= {text.get_text() for text in ax.texts}
