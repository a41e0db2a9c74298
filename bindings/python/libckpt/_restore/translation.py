"""Gives the tensors in a source's files the names that they have in a module."""

import glob
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._native import Rules, logger
from .._native import constants as c
from .._native.errors import Error, failure
from .._state.modules import unwrap
from .._state.pretrained.models import has_adapters, is_averaged
from .._state.trainable import check_base, frozen_names
from . import huggingface, models
from .adapters import Adapted
from .files import File, not_adapted
from .supplies import Held, Reading, Stored, Supplies, Supply, listed


class Translation(NamedTuple):
    # By their stored names, as far as those are distinct. None if the rules alone do the job.
    supplies: dict[str, Supply] | None
    rules: Rules  # They rename all of those, and skip the names that need no partner.


def translate(
    target: Any, entries: Mapping[str, Any], files: Sequence[File], rules: Rules
) -> Translation:
    if not _is_needed(target, files):
        return Translation(None, rules)
    outer = "module." if is_averaged(unwrap(target)) else ""
    sources, excused = [], set()
    for file in files:
        stored = listed(file.reader)
        renamed = rules.renamed(each.name for each in stored)
        prefix = _prefix(renamed.values(), entries, ("", outer, outer + file.prefix))
        sources.append((file, [(prefix + renamed[each.name], each) for each in stored]))
        if outer and prefix:
            excused.add("n_averaged")
        frozen = _frozen(file, models.inner(target) if prefix else target, rules)
        excused.update(prefix + name for name in frozen)

    supplies, unpaired = _read(target, entries, sources, rules.base_prefix)
    if not any(name in entries for name, _ in supplies) and _holds_only_an_adapter(target, files):
        raise not_adapted(files[0].source, target)
    by_key = _with_keys(supplies)
    keyed = {key: supply for key, (_, supply) in by_key.items()}
    is_direct = len(files) == 1 and keyed == {each.name: each for _, each in sources[0][1]}
    names = {key: name for key, (name, _) in by_key.items()}
    if not is_direct or names != rules.renamed(names):
        renames = [text for key, name in names.items() for text in (glob.escape(key), name)]
        # Those of the caller that matched nothing stay, for C to warn of them.
        rules = rules._replace(rename=[*renames, *_unused_renames(rules, sources)])
    skips = _skips(target, entries, by_key, rules, excused | unpaired)
    rules = rules._replace(skip=[*rules.skip, *map(glob.escape, skips)])
    return Translation(None if is_direct else keyed, rules)


def _is_needed(target: Any, files: Sequence[File]) -> bool:
    return (
        len(files) > 1
        or bool(files[0].prefix)
        or is_averaged(unwrap(target))
        or any(models.library_models(target))
        or frozen_names(files[0].reader.contents.metadata()) is not None
    )


def _prefix(names: Iterable[str], entries: Mapping[str, Any], choices: Sequence[str]) -> str:
    """The first that is enough, since a file may have the wrappers' names already."""
    whole = choices[-1]
    for prefix in choices:
        if any(prefix + name in entries or (prefix + name).startswith(whole) for name in names):
            return prefix
    return whole


def _frozen(file: File, module: Any, rules: Rules) -> Iterable[str]:
    """The names that a save of trainable() left out, once the module is known to have those."""
    metadata = file.reader.contents.metadata()
    names = frozen_names(metadata)
    if names is None:
        return ()
    try:
        check_base(metadata, module, file.source)
    except Error as error:
        if error.status != "mismatch":
            raise
        if not rules.flags & c.RESTORE_PARTIAL:
            raise failure("mismatch", f"{error}; strict=False restores it anyway") from None
        logger.warning("%s", error)
    return rules.renamed(names).values()


def _read(
    target: Any,
    entries: Mapping[str, Any],
    sources: Sequence[tuple[File, Held]],
    base_prefix: str | None,
) -> tuple[Supplies, set[str]]:
    """Each library's model reads the names under it. Also gives those that need no partner."""
    found = dict(models.library_models(target))
    prefixes = tuple(found)
    supplies: Supplies = []
    for _, held in sources:
        earlier = {name for name, _ in supplies}  # A whole model's file beats that of a part.
        outside = (pair for pair in held if not pair[0].startswith(prefixes))
        supplies += [pair for pair in outside if pair[0] not in earlier]
    excused: set[str] = set()
    for prefix, model in found.items():
        own = dict(_under(prefix, entries.items()))
        inside = [(file, part) for file, held in sources if (part := _under(prefix, held))]
        if not inside:
            continue
        given = None if prefix else base_prefix
        if has_adapters(model):
            reading = _merged(Adapted(model, own).read(inside, given))
        else:
            reading = huggingface.read(model, own, inside[0][1], given)
        supplies += [(prefix + name, each) for name, each in reading.supplies]
        excused.update(prefix + name for name in reading.leaves | reading.harmless)
    return supplies, excused


def _under(prefix: str, pairs: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    return [(name.removeprefix(prefix), each) for name, each in pairs if name.startswith(prefix)]


def _merged(readings: Sequence[Reading]) -> Reading:
    whole, *others = readings
    for later in others:
        names = {name for name, _ in later.supplies}
        supplies = [pair for pair in whole.supplies if pair[0] not in names] + later.supplies
        whole = Reading(supplies, whole.leaves & later.leaves, whole.harmless | later.harmless)
    return whole


def _holds_only_an_adapter(target: Any, files: Sequence[File]) -> bool:
    if any(has_adapters(model) for _, model in models.library_models(target)):
        return False
    names = (name for file in files for name in file.reader.contents.names())
    return any(name.startswith("base_model.") or name == "prompt_embeddings" for name in names)


def _with_keys(supplies: Supplies) -> dict[str, tuple[str, Supply]]:
    by_key: dict[str, tuple[str, Supply]] = {}
    for name, supply in supplies:
        key = (supply if isinstance(supply, Stored) else supply.conversion.inputs[0]).name
        by_key[f"{key} ({len(by_key)})" if key in by_key else key] = name, supply
    return by_key


def _unused_renames(rules: Rules, sources: Sequence[tuple[File, Held]]) -> list[str]:
    stored = {each.name for _, held in sources for _, each in held}
    pairs = zip(rules.rename[::2], rules.rename[1::2], strict=True)
    unused = (p for p in pairs if p[0] and not Rules(only=p[:1]).match(stored, ()).unexpected)
    return [text for pair in unused for text in pair]


def _skips(
    target: Any, entries: Mapping[str, Any], stored: Iterable[str], rules: Rules, excused: set[str]
) -> list[str]:
    matches, ties = rules.match(stored, entries), models.ties(target, entries)
    # The skip of a tied name would leave out the others too.
    missing = (name for name in matches.missing if matches.origins.keys().isdisjoint(ties[name]))
    return sorted(excused.intersection((*missing, *matches.unexpected)).difference(rules.only))
