"""Loading into tensors and modules that exist."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import adapter_of, subscript
from .._files.sources import Source
from .._files.weights import weights_of
from .._native import Path, Reader, Report, Rules
from .._native.errors import failure, unsupported
from .._state import nested
from .._state.arguments import Patterns
from .._state.modules import ModuleState, is_a, is_module
from . import models
from .files import File, opened
from .filling import fill, fill_from_supplies
from .rules import Keywords, Remaps, Renames, build_rules
from .translation import translate


def restore(
    target: Any,
    source: Source,
    *,
    skip: Patterns = (),
    only: Patterns = (),
    rename: Renames = None,
    resize: Patterns = (),
    strict: bool = True,
    remap: Remaps = None,
    shrink: bool = False,
    cast: bool = True,
    rules: Path | None = None,
    item: str | None = None,
) -> Report:
    """Fills `target`, a torch or Paddle module or a dict of tensors, in place.

    `source` is a file, a model folder, "hf://org/name" or a checkpoint, whose `item` is by default
    the one that export() uses. All names are matched before any tensor is changed. A pattern
    is a name, a prefix that ends at "." or "/", or a glob; the most specific one wins.

        skip, only: patterns of the names to leave out, and of the only ones to load.
        rename: {old: new}, for stored names. The other patterns see the new ones.
        resize: patterns of targets that may be larger than what is stored; with `shrink`, smaller.
        remap: {pattern: rows}, the stored row for each row of the target, or -1 to leave it.
        strict: if false, a name on only one side is reported rather than an error.
        cast: if false, another floating-point dtype is an error.
        rules: a JSON file of rules, which these keywords add to.
    """
    keywords = Keywords(
        skip=skip,
        only=only,
        rename=rename,
        resize=resize,
        strict=strict,
        remap=remap,
        shrink=shrink,
        cast=cast,
        rules=rules,
    )
    return restore_with_rules(build_rules(keywords), target, source, item)


def can_fill(target: object) -> bool:
    return is_module(target) or isinstance(target, Mapping)


def restore_with_rules(rules: Rules, target: Any, source: Source, item: str | None) -> Report:
    if not can_fill(target):
        raise unsupported(f"cannot restore into a {type(target).__name__}; give a module or a dict")
    with opened(source, item, target) as files:
        return restore_from(files, rules, target)


def restore_from(files: Sequence[File], rules: Rules, target: Any) -> Report:
    if not is_module(target):
        require_arrays(target, "target")
        return fill(target, files[0].reader, rules)
    state = ModuleState(target)
    files = [file._replace(reader=weights_of(file.reader, state.entries, rules)) for file in files]
    supplies, rules = translate(target, state.entries, files, rules)
    if state.fillable and supplies is None:
        report = fill(state.entries, files[0].reader, rules)
    elif supplies is None:
        return _fill_with_placeholders(state, files[0].reader, rules)
    elif state.fillable:
        ties = models.ties(target, state.entries)
        report = fill_from_supplies(state.entries, ties, supplies, rules, files[0].source)
    else:
        raise unsupported(
            f"{files[0].source} needs converting, and the model has lazy parameters or extra "
            "state; use from_pretrained()"
        )
    state.commit(report.loaded)
    return report


def require_arrays(value: Any, where: str) -> None:
    """Any other value would silently stay as it is."""
    if not isinstance(value, Mapping | list | tuple):
        raise unsupported(f"{where}: a {type(value).__name__} cannot be filled in place")
    for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
        if not adapter_of(child):
            require_arrays(child, subscript(where, key))


def _fill_with_placeholders(state: ModuleState, reader: Reader, rules: Rules) -> Report:
    """For a module with lazy parameters or extra state, which only its own loader can set.

    The saved value is the placeholder for each of those, so that C still accounts for every name.
    """
    saved = nested.read(reader, None if reader.contents.structure()[0] else state.adapter)
    if not isinstance(saved, Mapping):
        raise failure("mismatch", f"the source holds a {type(saved).__name__}, not a module")
    keys = [key for key in saved if isinstance(key, str)]
    origins, fixed = rules.match(keys, state.entries).origins, state.fixed
    placeholders = {
        name: _placeholder(live, saved[origins[name]])
        for name, live in state.entries.items()
        if name in origins and name not in fixed
    }
    unpaired = {name: np.zeros(()) for name in state.entries}
    report = fill(unpaired | fixed | placeholders, reader, rules)
    filled = set(report.loaded)
    state.load({name: value for name, value in fixed.items() if name in filled} | placeholders)
    return dataclasses.replace(report, loaded=list(dict.fromkeys([*report.loaded, *placeholders])))


def _placeholder(live: Any, saved: Any) -> Any:
    lazy = is_a(live, "torch.nn.parameter", "UninitializedTensorMixin")
    return saved.to(live.dtype) if lazy and is_a(saved, "torch", "Tensor") else saved
