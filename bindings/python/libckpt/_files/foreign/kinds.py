"""Telling which framework wrote a file or a folder, mostly by its bytes."""

import os
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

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
_CKPTZ_MAGIC = b"\x89CKPTZ\r\n"
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_TENSORFLOW_FOOTER = 0xDB4775248B80FB57.to_bytes(8, "little")

_Read = Callable[[Path, str | None], Views]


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
        own = any(name.endswith(_OWN_ENDINGS) for name in os.listdir(path))
        return [] if own else [path / name for name in _FOLDER_WEIGHTS]
    # A TensorFlow checkpoint goes by its prefix, which is no file, or by any file of it.
    prefix = re.sub(r"\.data-\d+-of-\d+$", "", str(path))
    return [path] if prefix == str(path) and os.path.exists(path) else [Path(f"{prefix}.index")]


def _reader_of(path: Path) -> _Read | None:
    with path.open("rb") as file:
        head = file.read(32)
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_TENSORFLOW_FOOTER)))
        tail = file.read()
    # First, since the length that starts a safetensors file can spell any short magic.
    if head[4:8] == bytes(4) and head[8:].lstrip().startswith(b"{"):
        return None
    if head.startswith(_CKPTZ_MAGIC):
        return None
    if head.startswith(b"PK\3\4"):
        return _reader_of_archive(path)
    if head.startswith(_PICKLE_STARTS):
        return torch.read if _TORCH_MAGIC in head else paddle.read
    if head.startswith(b"model_checkpoint_path:"):
        return tensorflow.read_latest
    if tail == _TENSORFLOW_FOOTER:
        return tensorflow.read
    return torch.read_shards if path.name.endswith(".bin.index.json") else None


def _reader_of_archive(path: Path) -> _Read | None:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if any(name.endswith("/data.pkl") for name in names):
        return torch.read
    return npz.read if any(name.endswith(".npy") for name in names) else None
