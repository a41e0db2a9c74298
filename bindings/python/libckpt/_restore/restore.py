"""Loading into tensors and modules that exist."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import adapter_of
from .._files.sources import Source
from .._files.weights import weights_of
from .._native import Path, Reader, Report, Rules
from .._native.errors import failure, unsupported
from .._state import nested, objects
from .._state.arguments import Patterns
from .._state.loaders import own_loaders
from .._state.module_state import ModuleState
from .._state.modules import is_a, is_module, owner_of, unwrap
from .._state.objects import keras
from .._state.temporaries import copy_if_unkept, warn_of_lost
from .._state.unfilled import Unfilled
from . import models
from .files import File, opened
from .filling import fill, fill_from_supplies
from .quantised import check_forms, unpacked
from .rules import Keywords, Remaps, Renames, build_rules
from .translation import translate
from .values import Replace, may_hold_arrays, restore_value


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
    device: Any = None,
) -> Report:
    """Fills `target`, a model or a dict of tensors, in place. JAX's arrays are replaced in it.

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
        device: where the tensors of a torch module on meta get their memory; by default the CPU.
    """
    before = copy_if_unkept(sys.getrefcount(target), target)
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
    built = build_rules(keywords)
    if not can_fill(target):
        raise unsupported(f"cannot restore into a {type(target).__name__}; give a module or a dict")
    with opened(source, item, target) as files:
        report = restore_from(files, built, target, device)
    warn_of_lost(before, target, "target")
    return report


def can_fill(target: object) -> bool:
    return is_module(target) or may_hold_arrays(target)


def restore_from(
    files: Sequence[File], rules: Rules, target: Any, device: Any, replace: Replace = None
) -> Report:
    is_older = is_a(target, "torch.nn", "Module") and keras.is_layer(target)
    if not is_module(target) and not (
        is_older and keras.is_of_a_module(files[0].reader.contents.names())
    ):
        return restore_value(target, files[0].reader, rules, replace)
    unfilled = Unfilled(target)
    report = _restore_module(files, rules, target, device)
    unfilled.settle(f"the {type(unwrap(target)).__name__}")
    return dataclasses.replace(report, unfilled=unfilled.names)


def _restore_module(files: Sequence[File], rules: Rules, target: Any, device: Any) -> Report:
    state = ModuleState(target)
    state.materialise(device)
    files = [file._replace(reader=weights_of(file.reader, state.entries, rules)) for file in files]
    supplies, rules = translate(target, state.entries, files, rules)
    if supplies is None and not (rules.resize or rules.remap) and own_loaders(target):
        names, _, shapes, *_ = files[0].reader.contents.columns()
        stored = dict(zip(names, shapes, strict=True))
        origins = rules.match(names, state.entries).origins
        state.leave_to_loaders({name: stored[origin] for name, origin in origins.items()})
    if state.packed and supplies is None:
        check_forms({name: state.entries[name] for name in state.packed}, files[0].reader, rules)
    if state.fillable and supplies is None:
        report = fill(
            unpacked(state.entries) if state.packed else state.entries, files[0].reader, rules
        )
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
    state.commit(_filled_entries(state, report))
    return report


def _filled_entries(state: ModuleState, report: Report) -> list[str]:
    if partly := [name for name in report.resized if name in state.blank_names]:
        raise failure(
            "mismatch",
            f'"{partly[0]}" is on the meta device, and a resize or a remap keeps some of its first '
            "values; initialise it first",
        )
    packed = set(state.packed)
    owners = (owner_of(name, packed) or name for name in report.loaded)
    return list(dict.fromkeys(owners))


def _fill_with_placeholders(state: ModuleState, reader: Reader, rules: Rules) -> Report:
    """For a module with entries that only its own loader can set, such as lazy parameters.

    The saved value is the placeholder for each of those, so that C still accounts for every name.
    """
    saved = nested.read(reader, None if reader.contents.structure()[0] else state.adapter)
    rows = objects.table.decode(reader.contents.metadata())
    if not isinstance(saved, Mapping):
        raise failure("mismatch", f"the source holds a {type(saved).__name__}, not a module")
    keys = [key for key in saved if isinstance(key, str)]
    origins, fixed = rules.match(keys, state.entries).origins, state.fixed
    placeholders = {
        name: _placeholder(live, saved[origins[name]])
        for name, live in state.entries.items()
        if name in origins and name not in fixed
    }
    unpaired = {name: np.zeros(()) for name in state.entries if name not in fixed}
    report = fill({**unpaired, **unpacked(fixed), **placeholders}, reader, rules)
    filled = set(_filled_entries(state, report))
    marked = objects.marked(dict(saved), rows)
    whole = {name: marked[origins[name]] for name in placeholders}
    rebuilt = objects.Rebuilder().copy(whole, state.entries, "target")
    loaded = {
        name: each if adapter_of(each) else rebuilt[name] for name, each in placeholders.items()
    }
    state.load({name: value for name, value in fixed.items() if name in filled} | loaded)
    return dataclasses.replace(report, loaded=list(dict.fromkeys([*report.loaded, *placeholders])))


def _placeholder(live: Any, saved: Any) -> Any:
    lazy = is_a(live, "torch.nn.parameter", "UninitializedTensorMixin")
    return saved.to(live.dtype) if lazy and is_a(saved, "torch", "Tensor") else saved
