"""Choosing the file that a path stands for, and the reader for the format that C finds in it."""

import os
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ... import _native
from ..._native import constants as c
from ..._native.errors import invalid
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
    path: Path
    read: _Read


def recognise(path: Path) -> Source | None:
    for file in filter(os.path.isfile, _candidates(path)):
        if read := _reader_of(file):
            return Source(file, read)
    return None


def _candidates(path: Path) -> list[Path]:
    if os.path.isdir(path):
        names = sorted(os.listdir(path))
        if any(name.endswith(_OWN_ENDINGS) for name in names):
            return []
        usual = [path / name for name in _FOLDER_WEIGHTS]
        return usual if any(map(os.path.isfile, usual)) else _only_weights(path, names)
    # A TensorFlow checkpoint goes by its prefix, which is no file, or by any file of it.
    prefix = re.sub(r"\.data-\d+-of-\d+$", "", str(path))
    return [path] if prefix == str(path) and os.path.exists(path) else [Path(f"{prefix}.index")]


def _only_weights(folder: Path, names: list[str]) -> list[Path]:
    """The file that a training script has saved its model as, under a name of its own choice."""
    if any(map(_SIGN_OF_A_RUN.fullmatch, names)):
        return []
    found = [name for name in names if _WEIGHTS.fullmatch(name) and not _NOT_A_MODEL.search(name)]
    found = [name for name in found if name.rpartition(".")[0] == "model"] or found
    if len(found) > 1:
        raise invalid(f"{folder}: holds several models; name one of them: {', '.join(found)}")
    return [folder / name for name in found]


def _reader_of(path: Path) -> _Read | None:
    found = _native.detect_format(path)
    if found == c.FORMAT_ZIP:
        return _reader_of_archive(path)
    if found == c.FORMAT_UNKNOWN and re.search(r"\.bin\.index(\.\w+)?\.json$", path.name):
        return torch.read_shards
    return _READERS.get(found)


def _reader_of_archive(path: Path) -> _Read | None:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if any(name.endswith("/data.pkl") for name in names):
        return torch.read
    return npz.read if any(name.endswith(".npy") for name in names) else None
