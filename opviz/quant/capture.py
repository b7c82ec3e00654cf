"""Recording what a torch model's layers are fed. torch itself is never imported here."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from xarray import DataArray

from opviz.errors import refusal, suggest
from opviz.labels import as_list, tensor
from opviz.quant.layers import tokens


@contextmanager
def capture_activations(model: Any, layers: str | Sequence[str]) -> Iterator[dict[str, DataArray]]:
    """Record the inputs of the named submodules of a torch module, over all the runs inside the block.

    When the block ends, the dict holds a float32 (token, in) tensor for each layer that ran:

        with ov.quant.capture_activations(model, "transformer.h.0.mlp.c_fc") as captured:
            model(input_ids)
    """
    modules = dict(model.named_modules())
    batches: dict[str, list[np.ndarray]] = {name: [] for name in as_list(layers)}
    captured: dict[str, DataArray] = {}
    with ExitStack() as hooks:
        for name, seen in batches.items():
            if name not in modules:
                raise refusal("layer", f"the model has no submodule {name!r}", suggest(name, modules))
            record = functools.partial(_record, seen)
            hooks.enter_context(modules[name].register_forward_pre_hook(record, with_kwargs=True))
        yield captured
    for name, seen in batches.items():
        if seen:
            captured[name] = DataArray(np.concatenate(seen), dims=("token", "in"), name=name)


def _record(seen: list[np.ndarray], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    first, *_ = *args, *kwargs.values()
    seen.append(tokens(tensor(first)).copy())  # a later layer may change its input in place
