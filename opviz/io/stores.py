"""Where a checkpoint's files are: in a folder, or on the Hugging Face hub."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
HUB_TIMEOUT = 8
"""Seconds to wait for the hub's first answer."""


@dataclass(frozen=True)
class Folder:
    path: Path

    def fetch(self, file: str) -> Path:
        if not (self.path / file).is_file():
            raise FileNotFoundError(f"{self.path / file} is missing; download or copy it again.")
        return self.path / file

    def stamp(self, file: str) -> str:
        """Text that changes whenever the file does. A copy can keep `mtime`, but not `ctime`."""
        status = self.fetch(file).stat()
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


@dataclass(frozen=True)
class Hub:
    """One commit of a model, so that shards fetched later, or by other machines, belong together."""

    model: str
    commit: str

    def fetch(self, file: str) -> Path:
        return _download(self.model, file, self.commit)

    def stamp(self, file: str) -> str:
        return self.commit


def on_hub(model: str, revision: str | None) -> tuple[Hub, list[str]]:
    """A model and its files' names. With no network, those that are in the hub client's cache."""
    import huggingface_hub
    from huggingface_hub import errors

    try:
        found = huggingface_hub.model_info(model, revision=revision, timeout=HUB_TIMEOUT)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        wanted = f"{model!r} at revision {revision!r}" if revision else repr(model)
        raise FileNotFoundError(
            f"{wanted} is neither a path here nor a model that you can read on the hub; "
            "check the spelling, and for a private or gated model run hf auth login."
        ) from None
    except Exception as cause:  # the types differ between versions of the client's HTTP library
        if not (snapshot := _cached_snapshot(model, revision)):
            raise ConnectionError(
                f"{model!r} is not a path here, and the hub cannot be reached or will not serve it "
                f"({_brief(cause)}); check the name and the network, or pass a local folder or file."
            ) from None
        return Hub(model, snapshot.name), [file.name for file in snapshot.iterdir()]
    files = [sibling.rfilename for sibling in found.siblings or []]
    if "config.json" in files:
        # Asking by branch makes the cache note the branch's commit, which is how it is found offline.
        _download(model, "config.json", revision)
    return Hub(model, str(found.sha)), files


def locate(source: str | os.PathLike[str], revision: str | None) -> tuple[Folder | Hub, list[str]]:
    """The store for a folder or a hub id, and the names of the files in it."""
    path = Path(source).expanduser()
    if path.is_dir():
        return Folder(path.absolute()), [file.name for file in path.iterdir()]
    is_file_name = path.suffix.lower() in (".safetensors", ".json", ".bin", ".pt", ".pth")
    if isinstance(source, str) and HUB_ID.fullmatch(source) and not is_file_name:
        return on_hub(source, revision)
    raise FileNotFoundError(f"There is no {path}; pass a .safetensors file, its folder or a hub id.")


def _cached_snapshot(model: str, revision: str | None) -> Path | None:
    import huggingface_hub

    for file in ("model.safetensors", "model.safetensors.index.json", "config.json"):
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(model, file, revision=revision), str):
            return Path(cached).parent
    return None


def _download(model: str, file: str, revision: str | None) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(model, file, revision=revision))
    except Exception as cause:  # as above
        raise ConnectionError(
            f"Cannot download {file} of {model!r} from the hub ({_brief(cause)}); "
            "check the network, and for a gated model run hf auth login."
        ) from None


def _brief(cause: Exception) -> str:
    return str(cause).strip().partition("\n")[0][:160] or type(cause).__name__
