"""Telling which Lightning checkpoints belong to one fit, from their headers alone.

Names and times prove nothing, since several fits can share a folder. So each start of a fit gets
an id, and each file records that id and those of the starts that it was resumed from.
"""

import os
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import _native
from .._native.errors import Error
from .._state import nested
from .._stores import Place, Url
from .lightning_pickles import is_pickle

FIT_ENTRY = "libckpt.fit"


class Lineage(NamedTuple):
    start: str
    ancestors: dict[str, int]  # The step up to which each earlier start leads to this one.

    @classmethod
    def after(cls, parent: "Lineage | None", step: int) -> "Lineage":
        """That of a new start, which goes on from `step` of `parent`."""
        return cls(uuid.uuid4().hex, {**parent.ancestors, parent.start: step} if parent else {})

    def includes(self, outline: "Outline") -> bool:
        """False too for what an earlier start saved beyond the step that was resumed."""
        start = outline.lineage.start if outline.lineage else ""
        return start == self.start or outline.step <= self.ancestors.get(start, -1)

    def entries(self, name: str) -> dict[str, Any]:
        """What to add to the file that is saved as `name`."""
        return {FIT_ENTRY: {"start": self.start, "ancestors": self.ancestors, "name": name}}


class Outline(NamedTuple):
    """What a checkpoint says of itself."""

    step: int
    epoch: int
    resumable: bool
    lineage: Lineage | None  # None if no Trainer wrote it, or libckpt 1.0 did.
    name: str | None  # That it was saved under.
    lasts: set[str]  # The paths of the last checkpoints of its ModelCheckpoints.
    kept: set[str]  # The paths of their other files.

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any]) -> "Outline":
        fit, callbacks = checkpoint.get(FIT_ENTRY), checkpoint.get("callbacks")
        states = callbacks.values() if isinstance(callbacks, Mapping) else ()
        savers = [each for each in states if isinstance(each, Mapping) and "best_k_models" in each]
        kept = {path for each in savers for path in each["best_k_models"]}
        return cls(
            step=checkpoint.get("global_step", 0),
            epoch=checkpoint.get("epoch", 0),
            resumable="optimizer_states" in checkpoint,
            lineage=Lineage(fit["start"], fit["ancestors"]) if fit else None,
            name=os.path.basename(fit["name"]) if fit else None,
            lasts={path for each in savers if (path := each.get("last_model_path"))},
            kept=kept | {path for each in savers if (path := each.get("best_model_path"))},
        )


def read_outline(file: Place) -> Outline | None:
    """None unless `file` has a sound header of ours."""
    try:
        if is_pickle(file):
            return None
        with _native.Reader.open(file, _native.options()) as reader:
            saved = nested.outline(reader.contents)
    except Error as error:
        if isinstance(file, Url) and error.status in ("io", "cancelled"):
            raise  # It says nothing of the file.
        return None
    return Outline.of(saved) if isinstance(saved, Mapping) else None
