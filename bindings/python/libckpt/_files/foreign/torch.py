"""Reading what torch.save() wrote, in one file or in Hugging Face's shards."""

import json
import pickle
import re
import threading
import zipfile
from pathlib import Path
from typing import Any

from ..._native.errors import failure
from ..._stores import Place
from . import entries
from .failures import import_framework, missing_package_error, reading, unsafe_file_error

# In older versions, a file can get past weights_only: CVE-2025-32434 and CVE-2026-24747.
_FIRST_SAFE = (2, 10)

# What hyper-parameters and scores are often made of. weights_only admits none of these.
_SETTINGS = (
    "argparse.Namespace",
    "datetime.timedelta",
    "numpy._core.multiarray.scalar",
    "numpy.core.multiarray.scalar",
    "numpy.dtype",
    "pathlib.PosixPath",
    "pathlib.WindowsPath",
    "pathlib._local.PosixPath",
    "pathlib._local.WindowsPath",
)
_allow_list = threading.Lock()  # torch has one for the whole process.


class _Ignored:
    """Takes the place of a setting, so that nothing of its class is called."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read(path: Path, item: str | None) -> entries.Views:
    return entries.views(entries.select_item(_load(path), item, path), path)


def read_shards(index: Path, item: str | None) -> entries.Views:
    places: dict[str, str] = json.loads(index.read_bytes())["weight_map"]
    found: entries.Views = {}
    for name in sorted(set(places.values())):
        shard = index.parent / name
        if "/" in name or not shard.is_file():
            raise failure("damaged", f'{index}: the shard "{name}" is not a file in its folder')
        with reading(shard):
            held = entries.views(_load(shard), shard)
        if disputed := held.keys() ^ {tensor for tensor, place in places.items() if place == name}:
            raise failure("damaged", f'{index}: disagrees with {name} about "{min(disputed)}"')
        found |= held
    return entries.views(entries.select_item(found, item, index), index)


def safe_torch(path: Place) -> Any:
    """The module torch, if its weights_only can be trusted with `path`."""
    torch = import_framework("torch", path)
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _FIRST_SAFE:
        first = ".".join(map(str, _FIRST_SAFE))
        raise missing_package_error(
            "torch", path, f"{first} or later, as {torch.__version__} can run a file's code"
        )
    return torch


def _load(path: Path) -> Any:
    torch = safe_torch(path)
    try:
        return _load_weights(torch, path)
    except pickle.UnpicklingError:
        pass
    try:
        with _allow_list, torch.serialization.safe_globals([(_Ignored, n) for n in _SETTINGS]):
            return _load_weights(torch, path)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        what = named[1] if named else "something that torch's weights_only does not admit"
        raise unsafe_file_error(path, what, "torch") from error


def _load_weights(torch: Any, path: Path) -> Any:
    with path.open("rb") as file:
        mapped = _can_map(path)
        return torch.load(path if mapped else file, "cpu", weights_only=True, mmap=mapped)


def _can_map(path: Path) -> bool:
    """torch would map compressed bytes as values, and goes by the suffix when given a path."""
    with path.open("rb") as file:
        if file.read(2) != b"PK" or path.suffix == ".safetensors":
            return False
        with zipfile.ZipFile(file) as archive:
            return all(each.compress_type == zipfile.ZIP_STORED for each in archive.infolist())
