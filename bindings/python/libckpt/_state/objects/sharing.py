"""Objects that are in several places of a state, which a resume makes one object again."""

from __future__ import annotations

import collections
import json
from collections.abc import Iterable, Mapping
from typing import Any

from .apart import Apart, Found
from .codec import ABSENT, Codec, Needs
from .table import Row

LABEL = "shared"  # Its detail names the first place. It comes before the object's own row.


def has_identity(codec: Codec) -> bool:
    """A module or the like is the program's, and stays wherever the program has put it."""
    return codec.needs is not Needs.TWIN and (bool(codec.update) or codec.label == "registered")


def rows_by_item(items: Mapping[str, Apart]) -> dict[str, list[Row]]:
    """The rows of each item, with one more for each place of an object that has several."""
    places: dict[int, list[tuple[str, Found]]] = collections.defaultdict(list)
    for name, apart in items.items():
        for each in apart.found:
            if has_identity(each.codec) and not each.is_hidden:
                places[id(each.value)].append((name, each))
    marks = {
        id(each): json.dumps([found[0][0], *found[0][1].row.path])
        for found in places.values()
        for _, each in (found if len(found) > 1 else ())
    }
    rows: dict[str, list[Row]] = {name: [] for name in items}
    for name, apart in items.items():
        for each in apart.found:
            mark = [Row(each.row.path, LABEL, marks[id(each)])] if id(each) in marks else []
            rows[name] += [*mark, each.row]
    return rows


class Owners:
    """Chooses, among the live objects at the places of a shared one, the one that becomes it."""

    def __init__(self) -> None:
        self._places: collections.Counter[int] = collections.Counter()
        self._candidates: dict[str, list[Any]] = collections.defaultdict(list)

    def add(self, live: Iterable[Found], stored: Iterable[Row]) -> None:
        """For each item, before any is put together."""
        by_path = {each.row.path: each.value for each in live if has_identity(each.codec)}
        self._places.update(map(id, by_path.values()))
        for row in stored:
            if row.label == LABEL and row.path in by_path:
                self._candidates[str(row.detail)].append(by_path[row.path])

    def of(self, mark: str) -> Any:
        """The one that the other places need least, such as the task that is now "current"."""
        candidates = self._candidates.get(mark, [])
        here = collections.Counter(map(id, candidates))
        return min(candidates, key=lambda it: self._places[id(it)] - here[id(it)], default=ABSENT)
