"""Lightning's checkpoints as safetensors files, for `lightning` and `pytorch_lightning` alike."""

import functools
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from . import _native
from ._files.checkpoint import StrPath
from ._native.errors import Error, invalid
from ._plugins import lightning_hooks
from ._plugins.lightning_last import Fit, place
from ._plugins.lightning_lineage import FIT_ENTRY
from ._plugins.lightning_packages import fabric_modules
from ._plugins.lightning_pickles import is_pickle, load_pickle
from ._state import nested, objects

__all__ = ["CheckpointIO", "load_from_checkpoint"]


class CheckpointIO:
    """Has Lightning save atomically, durably, with checksums and without pickles.

    Use it as in `Trainer(plugins=[CheckpointIO(model)])`. The hyper-parameters of the `modules`
    are checked at once, so that one that cannot be stored fails before the first save.

    A fit that resumes from a damaged last.ckpt falls back on its newest sound checkpoint. With
    `keep_previous`, the one before the last is kept for that, unless the last has a copy. In a
    store, a second copy of the last is kept instead.

    A mapping, tuple or number of a class that is not registered comes back as its base class.
    ModelCheckpoint still names and deletes the files.
    """

    _keep_previous = True

    def __init__(self, *modules: Any, keep_previous: bool = True) -> None:
        self._keep_previous = keep_previous
        for module in modules:
            entries = {"hyper_parameters": module.hparams}
            if not isinstance(module.hparams, dict):  # Lightning then saves their class too.
                entries["hparams_type"] = type(module.hparams)
            _flatten(entries).close()

    @functools.cached_property
    def _fit(self) -> Fit:
        return Fit(self._keep_previous)

    def save_checkpoint(
        self, checkpoint: Mapping[str, Any], path: StrPath, storage_options: Any = None
    ) -> None:
        """Writes one file at `path`, which may be a URL, and waits for the disk or the store."""
        if storage_options is not None:
            raise invalid(f"{path}: libckpt takes no storage_options; leave them out")
        file = place(path)
        with _flatten({**checkpoint, **self._fit.entries(file)}) as flat:
            if isinstance(file, Path) and not file.parent.is_dir():
                _warn_if_once_a_url(file.parent)
                file.parent.mkdir(parents=True, exist_ok=True)
                _native.sync(file.parent)
            self._fit.save(file, checkpoint, lambda target: flat.save(target, _native.options()))

    def load_checkpoint(
        self, path: StrPath, map_location: Any = None, weights_only: bool | None = None
    ) -> Any:
        """Reads and verifies a file. To `map_location`, its tensors all come from "cpu".

        A file from torch.save() is read too, and can run code only if `weights_only` is False.
        """
        file = place(path)
        if is_pickle(file):
            return load_pickle(file, map_location or "cpu", weights_only is not False)
        with _native.Reader.open(file, _native.options()) as reader:
            saved = nested.read(reader)
        saved.pop(FIT_ENTRY, None)
        rows = objects.table.rows_of(saved.pop(objects.table.KEY, []))
        return objects.loaded(_on_devices(saved, map_location), rows, "checkpoint", lenient=False)

    def remove_checkpoint(self, path: StrPath) -> None:
        """Deletes a file. A resumed fit may ask for one that is gone already."""
        file = place(path)
        self._fit.before_removal(file)
        file.unlink(missing_ok=True)

    def teardown(self) -> None:
        """Does nothing, since no save outlasts its call."""


for _plugins in fabric_modules("plugins"):
    _plugins.CheckpointIO.register(CheckpointIO)
lightning_hooks.install()


def load_from_checkpoint(
    cls: Any, path: StrPath, *, weights_only: bool | None = None, **keywords: Any
) -> Any:
    """Replaces `cls.load_from_checkpoint(path, **keywords)`, which bypasses the plug-in."""
    # That method reads nothing but pickles, so it gets one that never leaves this process.
    with io.BytesIO() as buffer:
        torch.save(CheckpointIO().load_checkpoint(path, weights_only=weights_only), buffer)
        buffer.seek(0)
        return cls.load_from_checkpoint(buffer, weights_only=False, **keywords)


def _warn_if_once_a_url(folder: Path) -> None:
    if "file:" in folder.parts:
        _native.logger.warning(
            "checkpoints go to %s, since ModelCheckpoint takes a file:// URL for a relative path; "
            "give it the plain path",
            folder,
        )


def _flatten(checkpoint: Mapping[str, Any]) -> _native.Dict:
    try:
        apart = objects.take_apart_alone(checkpoint, "checkpoint")
        return nested.flatten({**apart.plain, objects.table.KEY: apart.rows}, "checkpoint")
    except Error as error:
        if str(error).startswith('checkpoint["hyper_parameters"]'):
            error.args = (f"{error}, or leave it out with save_hyperparameters(ignore=[...])",)
        raise


def _on_devices(value: Any, map_location: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_devices(each, map_location) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_on_devices(each, map_location) for each in value)
    return _to_device(map_location, value) if isinstance(value, torch.Tensor) else value


def _to_device(map_location: Any, tensor: torch.Tensor) -> torch.Tensor:
    """Takes each form of `map_location` that torch.load() does."""
    if callable(map_location):
        storage = map_location(tensor.untyped_storage(), "cpu")
        if storage is None:
            return tensor
        return tensor.new_empty(0, device=storage.device).set_(storage, 0, tensor.shape)
    device = map_location.get("cpu") if isinstance(map_location, Mapping) else map_location
    return tensor if device is None else tensor.to(device)
