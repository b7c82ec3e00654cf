import json
import pickle
import socket
from types import SimpleNamespace

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import opviz as ov
from opviz.io import stores, weights
from tests.models import tiny_gpt, truncate, write_checkpoint

FC = "h.0.mlp.c_fc.weight"


@pytest.mark.parametrize(
    "shards, entry", [(1, ""), (1, "model.safetensors"), (3, ""), (3, "model.safetensors.index.json")]
)
def test_a_folder_a_file_and_an_index_give_the_stored_tensors(tmp_path, shards, entry):
    tensors = tiny_gpt()
    opened = ov.checkpoint(write_checkpoint(tmp_path, tensors, shards, model_type="gpt2") / entry)
    assert set(opened) == set(tensors)
    for name, array in tensors.items():
        np.testing.assert_array_equal(opened[name], array)
    assert opened[FC].dims == ("in", "out")
    assert opened["wte.weight"].dims == ("out", "in")
    assert not opened[FC].data.flags.writeable


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.float16, np.int64, bool]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 1, 2)])
def test_dtypes_and_shapes_survive(tmp_path, dtype, shape):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    read = ov.checkpoint(write_checkpoint(tmp_path, {"权重": array}))["权重"]
    assert (read.dtype, read.shape, read.data.tobytes()) == (array.dtype, shape, array.tobytes())


def test_the_guess_is_shown_and_can_be_overridden(tmp_path):
    folder = write_checkpoint(tmp_path, tiny_gpt(), model_type="gpt2")
    assert "model_type gpt2" in repr(ov.checkpoint(folder))
    assert "float32 (in: 128, out: 256)" in repr(ov.checkpoint(folder))
    assert ov.checkpoint(folder, dims={"*.c_fc.*": "out in"})[FC].dims == ("out", "in")
    for dims, complaint in [
        ({"*.fc": "in out"}, "matches no"),
        ({FC: "a b c"}, "rank"),
        ({FC: "a a"}, "twice"),
    ]:
        with pytest.raises(ov.OpError, match=complaint):
            ov.checkpoint(folder, dims=dims)


def test_gpt_neo_has_gpt2s_names_but_torchs_order(tmp_path):
    assert ov.checkpoint(write_checkpoint(tmp_path, tiny_gpt(), model_type="gpt_neo"))[FC].dims == (
        "out",
        "in",
    )


@pytest.mark.parametrize(
    "name, role",
    [
        ("model.embed_tokens.weight", "embedding"),
        ("bert.embeddings.word_embeddings.weight", "embedding"),
        ("bert.embeddings.LayerNorm.gamma", "norm"),
        ("patch_embed.proj.weight", "weight"),
        ("pos_embed", "embedding"),
        ("lm_head.weight", "head"),
        ("blk.0.attn.output.weight", "weight"),
        ("layers.0.mlp.up_proj.weight_scale_inv", "scale"),
        ("layers.0.attn_mask", "buffer"),
        ("mask_decoder.weight", "weight"),
    ],
)
def test_roles(name, role):
    assert weights.role(name) == role


def test_names_are_in_layer_order(tmp_path):
    names = [f"h.{i}.w" for i in (0, 2, 10)]
    assert list(ov.checkpoint(write_checkpoint(tmp_path, dict.fromkeys(names, np.ones(1))))) == names


def test_a_misspelt_name_gets_the_nearest(tmp_path):
    opened = ov.checkpoint(write_checkpoint(tmp_path, tiny_gpt()))
    with pytest.raises(KeyError, match=f"use '{FC}'"):
        opened["h.0.mlp.cfc.weight"]
    assert opened.get("nothing") is None


def test_a_file_truncated_before_or_after_opening_is_named(tmp_path):
    opened = ov.checkpoint(write_checkpoint(tmp_path, tiny_gpt()))
    truncate(tmp_path / "model.safetensors")
    for read in (lambda: ov.checkpoint(tmp_path), lambda: opened[FC]):
        with pytest.raises(ValueError, match=r"model\.safetensors is truncated"):
            read()


@pytest.mark.parametrize(
    "file, content, complaint",
    [
        ("pytorch_model.bin", pickle.dumps({}), "(?s)pickle.*save_file"),
        ("model.safetensors", b"PK\3\4" + bytes(50), "pickle"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.safetensors", b"", "truncated"),
        ("model.safetensors.index.json", b"{", "not valid JSON"),
        ("model.safetensors.index.json", b"{}", "weight_map"),
        ("model.safetensors.index.json", json.dumps({"weight_map": {"w": "../w"}}).encode(), "outside"),
    ],
)
def test_a_bad_file_gets_its_own_message(tmp_path, file, content, complaint):
    (tmp_path / file).write_bytes(content)
    for source in (tmp_path, tmp_path / file):
        with pytest.raises(ValueError, match=complaint):
            ov.checkpoint(source)


def test_shards_need_no_index_unless_they_overlap(tmp_path):
    save_file({"a": np.ones(2)}, tmp_path / "1.safetensors")
    save_file({"b": np.ones(2)}, tmp_path / "2.SAFETENSORS")
    assert list(ov.checkpoint(tmp_path)) == ["a", "b"]
    save_file({"a": np.ones(2)}, tmp_path / "3.safetensors")
    with pytest.raises(ValueError, match="both hold 'a'"):
        ov.checkpoint(tmp_path)


def test_only_the_shards_that_are_read_are_downloaded(tmp_path, monkeypatch):
    folder = write_checkpoint(tmp_path, tiny_gpt(), shards=3)
    listed = SimpleNamespace(
        sha="abc", siblings=[SimpleNamespace(rfilename=f.name) for f in folder.iterdir()]
    )
    asked = []
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: listed)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, file, revision: asked.append(file) or folder / file
    )
    opened = ov.checkpoint("some/model")
    assert FC in opened and "not read yet" in repr(opened)
    assert opened["wte.weight"].shape == (300, 128)
    assert asked == ["model.safetensors.index.json", "model-0.safetensors"]


def test_a_silent_hub_is_given_up_on(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        api = huggingface_hub.HfApi(f"http://127.0.0.1:{silent.getsockname()[1]}", token=False)
        monkeypatch.setattr(huggingface_hub, "model_info", api.model_info)
        monkeypatch.setattr(stores, "HUB_TIMEOUT", 0.1)
        with pytest.raises(ConnectionError, match="hub cannot be reached"):
            ov.checkpoint("some/model")


@pytest.mark.network
def test_distilgpt2_opens_from_the_hub_and_then_from_the_cache(monkeypatch):
    name = "transformer.h.0.mlp.c_fc.weight"
    assert ov.checkpoint("distilbert/distilgpt2")[name].sizes == {"in": 768, "out": 3072}

    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "model_info", offline)
    assert ov.checkpoint("distilbert/distilgpt2")[name].dims == ("in", "out")
