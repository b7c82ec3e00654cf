"""One .safetensors file. Its data is mapped, so a tensor costs memory only while its pages are read."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle")
DTYPES = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "C64": np.dtype("<c8"),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"{kind}{bits}": np.dtype(f"<{kind.lower()}{bits // 8}") for kind in "IU" for bits in (8, 16, 32, 64)},
}


class SafetensorsFile(Mapping[str, np.ndarray]):
    """Read-only arrays by name. The library checks the file, but cannot give bfloat16 without torch."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        with self.path.open("rb") as file:
            start = file.read(64)
            try:
                with safe_open(self.path, "np"):
                    pass
            except SafetensorError as cause:
                raise ValueError(_diagnosis(self.path, start, cause)) from None
        mapped = np.asarray(np.memmap(self.path, np.uint8, "r"))
        data_start = 8 + int.from_bytes(start[:8], "little")
        self._entries = json.loads(mapped[8:data_start].tobytes())
        self._entries.pop("__metadata__", None)
        self._data = mapped[data_start:]

    def stored_as(self, name: str) -> tuple[str, tuple[int, ...]]:
        """The file's name for the dtype, and the shape."""
        return self._entries[name]["dtype"], tuple(self._entries[name]["shape"])

    def __getitem__(self, name: str) -> np.ndarray:
        code, shape = self.stored_as(name)
        if code not in DTYPES:
            raise ValueError(f"{name!r} in {self.path} is stored as {code}, which opviz does not read.")
        offset = self._entries[name]["data_offsets"][0]
        return np.frombuffer(self._data, DTYPES[code], math.prod(shape), offset).reshape(shape)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def pickle_refusal(name: object) -> str:
    return (
        f"{name} is a pickle checkpoint, which opviz does not open because loading one can run code. "
        "If you trust it, convert it with torch:\n"
        "    import torch, safetensors.torch\n"
        f"    state = torch.load({Path(str(name)).name!r}, map_location='cpu', weights_only=True)\n"
        "    state = {name: value.contiguous().clone() for name, value in state.items()}\n"
        "    safetensors.torch.save_file(state, 'model.safetensors')"
    )


def _diagnosis(path: Path, start: bytes, cause: Exception) -> str:
    if start.startswith(b"version https://git-lfs"):
        return f"{path} is a Git LFS pointer, not the weights; run git lfs pull in its folder."
    if start.startswith(b"GGUF"):
        return f"{path} is a GGUF file; open the safetensors checkpoint that it was made from."
    if start.startswith(b"\x93NUMPY"):
        return f"{path} is one NumPy array, not a checkpoint; open it with ov.load."
    looks_pickled = start.startswith((b"PK\3\4", b"\x80")) or path.suffix.lower() in PICKLE_SUFFIXES
    if looks_pickled and start[8:10] != b'{"':
        return pickle_refusal(path)
    size = path.stat().st_size
    return (
        f"{path} is truncated, corrupt or not a safetensors file ({size:,} bytes; {cause}); "
        "download or copy it again."
    )
