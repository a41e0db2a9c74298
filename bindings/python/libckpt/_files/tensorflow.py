"""TensorFlow's checkpoints as ordinary readers, over a copy of their tensors in memory."""

import contextlib
import errno
import importlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from .._arrays import adapter_named, prefix_error
from .._native import Dict, Options, Reader, logger
from .._native import constants as c
from .._native.errors import Error, failure
from .._stores import Place, Url, is_file, is_folder, place_of
from .checkpoint import stored_place
from .downloads import copies_of

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_NAMES_SHOWN = 8

# A folder that has any of these stands for what C finds in it.
_OTHER_MODELS = re.compile(
    r".*(\.(safetensors|ckptz)(\.index\.json)?|ckpt\.json)"
    r"|pytorch_model\.bin(\.index\.json)?|model_state\.pdparams"
)


def open_reader(
    path: _native.Path, item: str | None = None, options: Options | None = None
) -> Reader | None:
    """A reader of the tensors at `path`, or None if that is absent or not TensorFlow's.

    `item` picks a top-level scope.
    """
    given = place_of(path)
    with _reading(given):
        file = recognise(stored_place(given))
    if file is None:
        return None
    return Reader.open_memory(_as_safetensors(file, item), options or _native.options(), given)


def recognise(path: Place) -> Place | None:
    """The index that `path` stands for, or the text file that names the latest one."""
    formats = (c.FORMAT_TF_INDEX, c.FORMAT_TF_STATE)
    files = filter(is_file, _candidates(path))
    return next((file for file in files if _native.detect_format(file) in formats), None)


def _candidates(path: Place) -> list[Place]:
    if is_folder(path):
        names = [each.name for each in path.iterdir()]
        usual = () if any(map(_OTHER_MODELS.fullmatch, names)) else ("checkpoint", "variables")
        return [
            path / name / "variables.index" if name == "variables" else path / name
            for name in usual
            if name in names
        ]
    # A checkpoint goes by its prefix, which is no file, or by any file of it.
    prefix = re.sub(r"\.data-\d+-of-\d+$", "", path.name)
    exists = path.is_file() if isinstance(path, Url) else os.path.exists(path)
    return [path] if prefix == path.name and exists else [path.parent / f"{prefix}.index"]


def _as_safetensors(file: Place, item: str | None) -> bytes:
    """The tensors as a safetensors file. TensorFlow's own copy of them goes when it returns."""
    if isinstance(file, Url):
        with _reading(file):
            needed = _files_of(file)
        with copies_of(needed, file.parent) as folder:
            return _as_safetensors(folder / file.name, item)
    with _reading(file):
        arrays = _read(file, item)
    if others := [name for name, array in arrays.items() if array is None]:
        if len(others) == len(arrays):
            raise failure("wrong_format", f"{file}: holds no tensors")
        logger.warning("%s: left out what is not a tensor of numbers: %s", file, _sample(others))
    with Dict() as tensors:
        for name, array in arrays.items():
            if array is not None:
                tensors.add(name, _view(array, f'{file}: "{name}"'))
        return tensors.serialize(_native.options())


def _is_state(file: Place) -> bool:
    return _native.detect_format(file) == c.FORMAT_TF_STATE


def _files_of(file: Url) -> list[Url]:
    """All that TensorFlow will open."""
    prefix = (
        _latest_name(file.read_bytes()) if _is_state(file) else file.name.removesuffix(".index")
    )
    parts = re.compile(rf"{re.escape(prefix)}(\.index|\.data-\d+-of-\d+)?")
    others = (each for each in file.parent.iterdir() if parts.fullmatch(each.name) and each != file)
    return [file, *filter(Url.is_file, others)]


def _latest_name(state: bytes) -> str:
    named = re.search(rb'^model_checkpoint_path: *"(.*)"', state, re.M)
    escaped = named[1] if named else b""
    return os.path.basename(os.fsdecode(escaped.decode("unicode_escape").encode("latin-1")))


def _read(file: Path, item: str | None) -> dict[str, Any]:
    """The arrays by name, with None for what is not numbers."""
    tf = _import_tensorflow(file)
    if _is_state(file):
        state = tf.train.get_checkpoint_state(os.path.abspath(file.parent), file.name)
        # A Saver records an absolute path, which in a copied folder leads back to the original.
        file = file.parent / os.path.basename(state.model_checkpoint_path)
    reader = tf.train.load_checkpoint(os.path.abspath(file).removesuffix(".index"))
    dtypes = reader.get_variable_to_dtype_map()
    keys = {key.removesuffix(_VALUE_SUFFIX): key for key in sorted(dtypes) if key != _OBJECT_GRAPH}
    if item not in (None, "."):
        keys = _in_scope(keys, item, file)
    if not keys:
        raise failure("wrong_format", f"{file}: holds no tensors")
    opaque = (tf.string, tf.variant, tf.resource)
    return {
        name: None if dtypes[key] in opaque else np.asarray(reader.get_tensor(key))
        for name, key in keys.items()
    }


def _in_scope(keys: dict[str, str], item: str | None, file: Path) -> dict[str, str]:
    scopes: dict[str | None, dict[str, str]] = {}
    for name, key in keys.items():
        scope, _, rest = name.partition("/")
        scopes.setdefault(scope, {})[rest or scope] = key
    if item not in scopes:
        raise failure("mismatch", f'{file}: has no entry "{item}" (found: {_sample(scopes)})')
    logger.info('%s: reading the entry "%s" (found: %s)', file, item, _sample(scopes))
    return scopes[item]


def _view(array: Any, where: str) -> _native.View:
    try:
        return adapter_named("numpy").view(array, False)
    except Error as error:
        prefix_error(error, where)
        error.status = "wrong_format"  # The file is at fault, and not an argument.
        raise


def _sample(keys: Iterable[Any]) -> str:
    names = list(map(str, keys))
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return (", ".join(names[:_NAMES_SHOWN]) or "none") + more


@contextlib.contextmanager
def _reading(path: Place) -> Iterator[None]:
    """Nothing here is "not_found": the source exists, so a fallback must not skip it."""
    try:
        yield
    except Error:
        raise
    except MemoryError as error:
        raise failure("no_memory", f"{path}: out of memory") from error
    except Exception as error:  # Given bad bytes, TensorFlow raises every class there is.
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.EINVAL):
            raise failure("io", f"{path}: {error.strerror}", os_error=error.errno or 0) from error
        raise failure("damaged", f"{path}: cannot be read: {str(error) or repr(error)}") from error


def _import_tensorflow(path: Place) -> Any:
    try:
        return importlib.import_module("tensorflow")
    except Exception as error:  # A broken installation must not look like a damaged file.
        message = (
            f"{path}: reading it needs tensorflow, which cannot be imported ({error}); "
            "run `pip install -U tensorflow`"
        )
        raise failure("wrong_format", message, builtin=ImportError) from error
