"""The checkpoints that Lightning wrote without the plug-in, whose objects only torch can make."""

import pickle
import re
from typing import Any

import torch

from .. import _native
from .._native import constants as c
from .._native.errors import failure
from .._stores import Place, is_file

# In older versions, a file can get past weights_only: CVE-2025-32434 and CVE-2026-24747.
_FIRST_SAFE = (2, 10)


def is_pickle(file: Place) -> bool:
    formats = (c.FORMAT_ZIP, c.FORMAT_TORCH_PICKLE, c.FORMAT_PICKLE)
    return is_file(file) and _native.detect_format(file) in formats


def load_pickle(file: Place, map_location: Any, weights_only: bool) -> Any:
    if weights_only:
        _require_safe_torch(file)
    try:
        with file.open("rb") as stream:
            return torch.load(stream, map_location, weights_only=weights_only)
    except pickle.UnpicklingError as error:
        if not weights_only:
            raise
        raise failure(
            "wrong_format",
            f"{file}: is a pickle that holds more than weights, and loading it could run code; "
            "if you trust the file, pass weights_only=False",
        ) from error


def _require_safe_torch(file: Place) -> None:
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _FIRST_SAFE:
        first = ".".join(map(str, _FIRST_SAFE))
        raise failure(
            "wrong_format",
            f"{file}: reading it needs torch, {first} or later, as {torch.__version__} can run a "
            "file's code; run `pip install -U torch`",
            builtin=ImportError,
        )
