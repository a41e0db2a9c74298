"""Loading into tensors and modules that exist, and the report of it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from . import _native, _nested
from ._arrays import adapter_of, subscript
from ._checkpoint import Checkpoint
from ._errors import Error, failure, unsupported
from ._modules import ModuleState, is_module
from ._native import Path, Reader
from ._native import constants as c

_NAMES_SHOWN = 3


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Report:
    """What a restore did, as lists of names.

    `loaded` were filled, `missing` are in the target alone and `unexpected` in the source alone.
    `skipped` were left out on purpose, and `resized` were filled from another shape.
    """

    __module__ = "libckpt"

    loaded: list[str]
    skipped: list[str] = dataclasses.field(default_factory=list)
    missing: list[str]
    unexpected: list[str]
    resized: list[str] = dataclasses.field(default_factory=list)

    def __repr__(self) -> str:
        others = {outcome: names for outcome, names in vars(self).items() if outcome != "loaded"}
        return f"<Report: {', '.join([f'{len(self.loaded)} loaded', *_counts(others)])}>"


def _counts(outcomes: Mapping[str, list[str]]) -> list[str]:
    def sample(names: list[str]) -> str:
        return ", ".join(map(str, names[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)

    return [f"{len(names)} {kind} ({sample(names)})" for kind, names in outcomes.items() if names]


def restore(
    target: Any, source: Path | Checkpoint, *, strict: bool = True, item: str | None = None
) -> Report:
    """Fills `target`, a torch or Paddle module or a dict of tensors, in place.

    `source` is a file, a model folder or a checkpoint, whose `item` is by default the one that
    export() takes. Names, dtypes and shapes are checked before anything is touched. Unless
    `strict` is false, the names must be the same on both sides; a tied tensor needs only one.
    """
    if not is_module(target) and not isinstance(target, Mapping):
        raise unsupported(f"cannot restore into a {type(target).__name__}; give a module or a dict")
    with _open(source, item) as reader:
        if not is_module(target):
            _require_arrays(target, "target")
            return _fill(target, reader, strict)
        state = ModuleState(target)
        if not state.fillable:
            return _load_whole(state, reader, strict)
        report = _fill(state.entries, reader, strict)
        state.commit(report.loaded)
        return report


def _open(source: Path | Checkpoint, item: str | None) -> Reader:
    if isinstance(source, Checkpoint):
        return source._handle.open_item(item)
    options = _native.options()
    try:
        checkpoint = _native.Checkpoint.open(source, options)
    except Error as error:
        if item is not None or error.status != "not_found":
            raise
    else:
        # Another tool's checkpoint lists no items, and is read as the model folder that it is.
        if item is not None or checkpoint.describe().items:
            return checkpoint.open_item(item)
    return Reader.open(source, options)


def _require_arrays(value: Any, where: str) -> None:
    """Any other value would keep what it had, without a word."""
    if not isinstance(value, Mapping | list | tuple):
        raise unsupported(f"{where}: a {type(value).__name__} cannot be filled in place")
    for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
        if not adapter_of(child):
            _require_arrays(child, subscript(where, key))


def _fill(tensors: Mapping[Any, Any], reader: Reader, strict: bool) -> Report:
    with _native.Report() as outcomes, _nested.targets(tensors, "target") as targets:
        reader.restore(targets, outcomes, strict=strict)
        return Report(
            loaded=outcomes.tensors(c.LOADED).names(),
            missing=outcomes.tensors(c.MISSING).names(),
            unexpected=outcomes.tensors(c.UNEXPECTED).names(),
        )


def _load_whole(state: ModuleState, reader: Reader, strict: bool) -> Report:
    """For a module with lazy parameters or extra state, which only its own loader can set."""
    saved = _nested.read(reader, None if reader.contents.structure()[0] else state.adapter)
    missing, unexpected = state.compare(saved)
    loaded = [name for name in state.entries if name not in missing]
    if (missing or unexpected) and (strict or not loaded):
        counts = ", ".join(_counts({"missing": missing, "unexpected": unexpected}))
        raise failure("mismatch", f"the saved names are not the module's: {counts}")
    state.load(saved)
    return Report(loaded=loaded, missing=missing, unexpected=unexpected)
