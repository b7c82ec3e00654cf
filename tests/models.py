"""Small generated checkpoints."""

import json

import numpy as np
from safetensors.numpy import save_file


def tiny_gpt(layers=2, width=128, seed=0):
    """GPT-2's names and [in, out] order, with one outlier in the first layer's c_fc."""
    rng = np.random.default_rng(seed)
    shapes = {"wte.weight": (300, width), "ln_f.weight": (width,)}
    for i in range(layers):
        shapes[f"h.{i}.attn.c_proj.weight"] = (width, width)
        shapes[f"h.{i}.mlp.c_fc.weight"] = (width, 2 * width)
        shapes[f"h.{i}.mlp.c_fc.bias"] = (2 * width,)
    tensors = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    tensors["h.0.mlp.c_fc.weight"][5, 7] = 90
    tensors["h.0.attn.bias"] = np.tri(8, dtype=np.float32).reshape(1, 1, 8, 8)
    return tensors


def write_checkpoint(folder, tensors, shards=1, **config):
    folder.mkdir(exist_ok=True)
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(tensors, folder / "model.safetensors")
        return folder
    files = {name: f"model-{i * shards // len(tensors)}.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensors[name] for name in tensors if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])
