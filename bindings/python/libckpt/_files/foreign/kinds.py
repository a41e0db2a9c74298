"""Choosing the file that a path stands for, and the reader for the format that C finds in it."""

import json
import os
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ... import _native
from ..._native import constants as c
from ..._native.errors import invalid
from ..._stores import Place, Url, is_file, is_folder
from . import npz, paddle, tensorflow, torch
from .entries import Views

_OWN_ENDINGS = (
    ".safetensors",
    ".safetensors.index.json",
    ".ckptz",
    ".ckptz.index.json",
    "ckpt.json",
)
_FOLDER_WEIGHTS = (
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "model_state.pdparams",
    "checkpoint",
    "variables/variables.index",
)
_WEIGHTS = re.compile(r"[^.].*\.(pdparams|pt|pth|bin|ckpt|npz|bin\.index(\.\w+)?\.json)")
_NOT_A_MODEL = re.compile(
    r"optim|sched|scaler|sampler|rng_state|training_args|-\d+-of-\d+\.|_rank\d|(^|[_.])opt[_.]"
)
_SIGN_OF_A_RUN = re.compile(r"\.ckpt|checkpoint-\d+")

_Read = Callable[[Path, str | None], Views]

_READERS: dict[int, _Read] = {
    c.FORMAT_PICKLE: paddle.read,
    c.FORMAT_TORCH_PICKLE: torch.read,
    c.FORMAT_TF_INDEX: tensorflow.read,
    c.FORMAT_TF_STATE: tensorflow.read_latest,
}


class Source(NamedTuple):
    path: Place
    read: _Read


def recognise(path: Place) -> Source | None:
    for file in filter(is_file, _candidates(path)):
        if read := _reader_of(file):
            return Source(file, read)
    return None


def files_of(source: Source) -> list[Url]:
    """All that the reader of a source in a store will open."""
    file = source.path
    assert isinstance(file, Url)
    if source.read is torch.read_shards:
        shards = set(json.loads(file.read_bytes())["weight_map"].values())
        return [file, *(each for each in file.parent.iterdir() if each.name in shards)]
    if source.read is tensorflow.read_latest:
        prefix = tensorflow.latest_name(file.read_bytes())
    elif source.read is tensorflow.read:
        prefix = file.name.removesuffix(".index")
    else:
        return [file]
    parts = re.compile(rf"{re.escape(prefix)}(\.index|\.data-\d+-of-\d+)?")
    others = (each for each in file.parent.iterdir() if parts.fullmatch(each.name) and each != file)
    return [file, *filter(Url.is_file, others)]


def _candidates(path: Place) -> list[Place]:
    if is_folder(path):
        names = sorted(each.name for each in path.iterdir())
        if any(name.endswith(_OWN_ENDINGS) for name in names):
            return []
        usual = [path / name for name in _FOLDER_WEIGHTS if name.partition("/")[0] in names]
        return usual if any(map(is_file, usual)) else _only_weights(path, names)
    # A TensorFlow checkpoint goes by its prefix, which is no file, or by any file of it.
    prefix = re.sub(r"\.data-\d+-of-\d+$", "", path.name)
    exists = path.is_file() if isinstance(path, Url) else os.path.exists(path)
    return [path] if prefix == path.name and exists else [path.parent / f"{prefix}.index"]


def _only_weights(folder: Place, names: list[str]) -> list[Place]:
    """The file that a training script has saved its model as, under a name of its own choice."""
    if any(map(_SIGN_OF_A_RUN.fullmatch, names)):
        return []
    found = [name for name in names if _WEIGHTS.fullmatch(name) and not _NOT_A_MODEL.search(name)]
    found = [name for name in found if name.rpartition(".")[0] == "model"] or found
    if len(found) > 1:
        raise invalid(f"{folder}: holds several models; name one of them: {', '.join(found)}")
    return [folder / name for name in found]


def _reader_of(path: Place) -> _Read | None:
    found = _native.detect_format(path)
    if found == c.FORMAT_ZIP:
        return _reader_of_archive(path)
    if found == c.FORMAT_UNKNOWN and re.search(r"\.bin\.index(\.\w+)?\.json$", path.name):
        return torch.read_shards
    return _READERS.get(found)


def _reader_of_archive(path: Place) -> _Read | None:
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        names = archive.namelist()
    if any(name.endswith("/data.pkl") for name in names):
        return torch.read
    return npz.read if any(name.endswith(".npy") for name in names) else None
