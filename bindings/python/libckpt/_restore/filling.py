"""Fills tensors from a reader, or from several readers and conversions after one check of all."""

import contextlib
import glob
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _native
from .._arrays import overlaps_checked
from .._native import Bytes, Dict, Reader, Report, ReportHandle, Rules, View
from .._native import constants as c
from .._native.errors import Error, failure, invalid
from .._state import nested
from .report import collect_report
from .supplies import Conversion, Stored, Supply


class _Move(NamedTuple):
    stored: str
    target: Any
    rows: Sequence[int] | None = None


class _Unread:
    """The bytes of a tensor that is only listed."""

    def source(self, offset: int, buffer: Bytes) -> None:
        raise invalid("a listing has no bytes")

    sink = source


def fill(tensors: Mapping[Any, Any], reader: Reader, rules: Rules) -> Report:
    with nested.targets(tensors, "target") as targets, overlaps_checked({"target": targets}):
        return _report(lambda outcomes: reader.restore(targets, rules, outcomes), rules)


def fill_from_supplies(
    tensors: Mapping[str, Any],
    ties: Mapping[str, Sequence[str]],
    supplies: Mapping[str, Supply],
    rules: Rules,
    where: str,
) -> Report:
    report = _check(tensors, supplies, rules, where)
    loaded, resized = set(report.loaded), set(report.resized)
    rows = _remaps(rules, ties)
    direct: dict[Reader, list[_Move]] = {}
    converted: dict[Conversion, list[_Move]] = {}
    for name, key in rules.match(supplies, tensors).origins.items():
        supply, live = supplies[key], tensors[name]
        if name not in loaded:
            continue
        if isinstance(supply, Stored):
            direct.setdefault(supply.reader, []).append(_Move(supply.name, live, rows.get(name)))
        elif name not in resized and (places := supply.conversion.places_in(live)):
            for stored, view in places:
                direct.setdefault(stored.reader, []).append(_Move(stored.name, view))
        elif name in resized and not supply.conversion.can_resize(supply.shape, live.shape):
            raise failure(
                "mismatch",
                f'{where}: "{name}" is put together from several parts, which a resize from '
                f"{list(supply.shape)} to {list(live.shape)} would mix up; skip it, or resize the "
                "stored tensors yourself",
            )
        else:
            move = _Move(supply.name, live, rows.get(name))
            converted.setdefault(supply.conversion, []).append(move)
    for reader, moves in direct.items():
        _move(reader, moves)
    for conversion, moves in converted.items():
        with _reader_of(conversion, where) as reader:
            _move(reader, moves)
    return report


def _report(work: Callable[[ReportHandle], None], rules: Rules) -> Report:
    try:
        return collect_report(work)
    except Error as error:
        one_sided = error.report and (error.report.missing or error.report.unexpected)
        if one_sided and error.status == "mismatch" and not rules.flags & c.RESTORE_PARTIAL:
            error.args = (f"{error} (strict=False); error.report lists every name",)
        raise


def _check(
    tensors: Mapping[str, Any], supplies: Mapping[str, Supply], rules: Rules, where: str
) -> Report:
    with Dict() as listing, nested.targets(tensors, "target") as targets:
        for key, supply in supplies.items():
            listing.add(key, View(supply.dtype, supply.shape, None, _Unread(), None))
        arguments = rules, where, listing, targets, _native.options()
        return _report(lambda outcomes: _native.check_restore(*arguments, outcomes), rules)


def _remaps(rules: Rules, ties: Mapping[str, Sequence[str]]) -> dict[str, Sequence[int]]:
    """The rows for each name. C chooses among the patterns of renames as among those of remaps."""
    marks = [text for at, (pattern, _) in enumerate(rules.remap) for text in (pattern, f"{at}/")]
    return {
        tied: rules.remap[int(marked.partition("/")[0])][1]
        for name, marked in Rules(rename=marks).renamed(ties).items()
        if marked != name
        for tied in ties[name]
    }


def _move(reader: Reader, moves: Iterable[_Move]) -> None:
    """All that the rules could refuse has been checked, so these rules allow it."""
    rounds: list[dict[str, _Move]] = []  # A restore gives a stored tensor to one target only.
    for move in moves:
        if all(move.stored in each for each in rounds):
            rounds.append({})
        next(each for each in rounds if move.stored not in each)[move.stored] = move
    for each in rounds:
        remap = [(glob.escape(m.stored), m.rows) for m in each.values() if m.rows is not None]
        rules = Rules(c.RESTORE_PARTIAL | c.RESTORE_SHRINK, resize=["*"], remap=remap)
        fill({stored: move.target for stored, move in each.items()}, reader, rules)


@contextlib.contextmanager
def _reader_of(conversion: Conversion, where: str) -> Iterator[Reader]:
    with nested.flatten(conversion.values()) as flat:
        data = flat.serialize(_native.options())
    del flat
    with Reader.open_memory(data, _native.options(verify=False), where) as reader:
        yield reader
