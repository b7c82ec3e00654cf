"""Which of a model's tensors a sweep measures, and why it leaves out the others."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from xarray import DataArray

from opviz import dtypes
from opviz.errors import refusal
from opviz.io import weights
from opviz.io.checkpoints import suggest_name

_NOT_WEIGHTS = {
    "bias": "a bias or mask",
    "buffer": "a mask or other buffer",
    "norm": "a norm",
    "scale": "a scale or zero point",
}


@dataclass(frozen=True)
class Selection:
    include: Collection[str]
    exclude: Collection[str]
    everything: bool
    whole_names: Collection[str]
    """Those of the patterns that name one tensor."""

    def check(self, names: Mapping[str, object]) -> None:
        for pattern in self.include:
            if not any(weights.matches(name, pattern) for name in names):
                message = f"include has {pattern!r}, which matches no tensor"
                raise refusal("include", message, suggest_name(pattern, names))

    def against_name(self, name: str) -> str | None:
        """A reason that needs no reading, so that a shard of such tensors is never downloaded."""
        if self.include and not self._matches_any(name, self.include):
            return "not matched by include"
        if self._matches_any(name, self.exclude):
            return "matched by exclude"
        return None if self._insists_on(name) else _NOT_WEIGHTS.get(weights.role(name))

    def against_tensor(self, name: str, weight: DataArray) -> str | None:
        if weight.dtype in dtypes.MINIFLOATS or weight.dtype in dtypes.NIBBLES:
            return f"already quantized ({weight.dtype})"
        if weight.dtype in dtypes.INTEGERS:
            return f"integers ({weight.dtype}): a buffer, or already quantized"
        if weight.dtype not in dtypes.FLOATS:
            return f"not floats ({weight.dtype})"
        if not weight.size:
            return "empty"
        is_vector = weight.ndim != 2 and weight.size == max(weight.shape, default=1)
        return "a vector, such as a norm or bias" if is_vector and not self._insists_on(name) else None

    def _insists_on(self, name: str) -> bool:
        return self.everything or name in self.include

    def _matches_any(self, name: str, patterns: Iterable[str]) -> bool:
        return any(weights.matches(name, pattern, self.whole_names) for pattern in patterns)
