"""The files of a model folder, or of a checkpoint, which verifies them as they open."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from .. import _native
from .._files.checkpoint import Checkpoint, stored_place
from .._files.sources import Source, open_source
from .._native import Reader
from .._native.errors import failure
from .._stores import Place

_OWN_ENDINGS = (".safetensors", ".safetensors.index.json", ".ckptz", ".ckptz.index.json")


class Folder(NamedTuple):
    path: Place
    checkpoint: Checkpoint | None = None  # If libckpt wrote it. Then its record says what is there.

    @classmethod
    def of(cls, source: Source) -> Folder:
        """The folder that `source` is, or that it lies in."""
        if not isinstance(source, Checkpoint):
            path = stored_place(source)
            if not (path / "ckpt.json").is_file():
                return cls(path if path.is_dir() else path.parent)
            # Checkpoint() would refuse one that is damaged in a part that is not needed.
            source = Checkpoint._of(_native.Checkpoint.open(path, _native.options()))
        source = source._current()
        return cls(source._place, source if source.layout == "libckpt" else None)

    def child(self, name: str) -> Folder:
        return self._replace(path=self.path / name)

    def names(self) -> set[str]:
        """Of its files and subfolders, but not of a checkpoint's items."""
        if self.checkpoint is None:
            return {each.name for each in self.path.iterdir()} if self.path.is_dir() else set()
        below = self._in_checkpoint("")
        inside = (
            name.removeprefix(below) for name in self.checkpoint.files if name.startswith(below)
        )
        return {name.partition("/")[0] for name in inside}

    def json(self, name: str) -> Any:
        """None if there is no such file."""
        if name not in self.names():
            return None
        try:
            return json.loads(self._verified(name).read_bytes())
        except ValueError as error:
            raise failure("damaged", f"{self.path / name}: is not JSON ({error})") from None

    def open(self, stem: str) -> Reader | None:
        """The weights that are named `stem`, in whichever format, if there are any."""
        checkpoint, names = self.checkpoint, self.names()
        if checkpoint is not None and checkpoint._place == self.path and stem in checkpoint.items:
            return open_source(checkpoint, stem)
        pickled = "pytorch_model" if stem == "model" else stem
        forms = (
            *(stem + each for each in _OWN_ENDINGS),
            f"{pickled}.bin",
            f"{pickled}.bin.index.json",
        )
        found = next((name for name in forms if name in names), None)
        if found is None:
            return None
        for shard in (name for name in names if name.startswith((f"{stem}-0", f"{pickled}-0"))):
            self._verified(shard)
        return open_source(self._verified(found), None)

    def _verified(self, name: str) -> Place:
        if self.checkpoint is None:
            return self.path / name
        return self.checkpoint._verified(self._in_checkpoint(name))

    def _in_checkpoint(self, name: str) -> str:
        """What the checkpoint calls this folder's file `name`."""
        assert self.checkpoint is not None
        return f"{self.path}/{name}".removeprefix(f"{self.checkpoint._place}/")
