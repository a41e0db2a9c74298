"""Downloads the weights of "hf://org/name@revision" into the cache of huggingface_hub.

As a fallback, it is downloaded only when its turn comes.
"""

import importlib
import json
import re
from pathlib import Path
from typing import Any

from .._native.errors import Error, failure, invalid

_ADDRESS = re.compile(r"hf://?(?P<repository>[^/@]+(/[^/@]+)?)/?(@(?P<revision>.+))?")
_REPOSITORY = re.compile(r"\w[\w.-]*/(?!.*\.(safetensors|ckptz|bin|pth?|ckpt|npz)$)\w[\w.-]*")
# In order of preference.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.safetensors",
)
_SIDE_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.tiktoken", "*.jinja"]


def is_address(text: str) -> bool:
    return text.startswith("hf:/")  # pathlib drops the second slash.


def hint(text: str) -> str:
    """What to append to the error for the absent path `text`, if it looks like a repository."""
    organisation = text.partition("/")[0]
    if not _REPOSITORY.fullmatch(text) or Path(organisation).exists():
        return ""
    return f'; for a model on the Hugging Face Hub, write "hf://{text}"'


def download(address: str, *, side_files: bool) -> Path:
    """The folder that holds the weights, and with `side_files` the config and the tokenizer."""
    parts = _ADDRESS.fullmatch(address)
    if not parts:
        raise invalid(f"{address} is not of the form hf://org/name or hf://org/name@revision")
    try:
        hub = importlib.import_module("huggingface_hub")
    except ImportError as error:
        message = f"{address} needs a package that is absent: pip install huggingface_hub"
        raise failure("invalid", message, builtin=ImportError) from error
    try:
        return _download(hub, parts["repository"], parts["revision"], side_files)
    except Exception as error:  # Those of its HTTP client share no other base.
        raise _as_error(hub, address, error) from error


def _download(hub: Any, repository: str, revision: str | None, side_files: bool) -> Path:
    weights = _download_first(hub, repository, revision)
    commit = weights.parent.name  # A branch may move between two files.
    if weights.suffix == ".json":
        for shard in sorted(set(json.loads(weights.read_bytes())["weight_map"].values())):
            hub.hf_hub_download(repository, shard, revision=commit)
    if weights.stem == "adapter_model":
        hub.hf_hub_download(repository, "adapter_config.json", revision=commit)
    if side_files:
        ignored = ["*/*", "*.index.json"]
        hub.snapshot_download(
            repository, revision=commit, allow_patterns=_SIDE_FILES, ignore_patterns=ignored
        )
        if parts := _module_patterns(weights.parent):
            hub.snapshot_download(repository, revision=commit, allow_patterns=parts)
    return weights.parent


def _module_patterns(folder: Path) -> list[str]:
    """The subfolders that a model of sentence-transformers cannot load without."""
    listing = folder / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.exists() else []
    return [f"{module['path']}/*" for module in modules if module.get("path")]


def _download_first(hub: Any, repository: str, revision: str | None) -> Path:
    """Asks for the files by name, since a listing of the repository is not available offline."""
    errors = importlib.import_module("huggingface_hub.errors")
    unreachable = None
    for name in _WEIGHTS:
        try:
            offline = unreachable is not None
            return Path(
                hub.hf_hub_download(repository, name, revision=revision, local_files_only=offline)
            )
        except errors.LocalEntryNotFoundError as error:
            unreachable = unreachable or error
        except errors.EntryNotFoundError:
            pass
    raise unreachable or failure("not_found", f"it holds none of {', '.join(_WEIGHTS)}")


def _as_error(hub: Any, address: str, error: Exception) -> Error:
    absent = hub.errors.RepositoryNotFoundError, hub.errors.RevisionNotFoundError, Error
    return failure("not_found" if isinstance(error, absent) else "io", f"{address}: {error}")
