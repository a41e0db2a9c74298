"""Fails a save that the same program could not resume, by what its own resume was given."""

from __future__ import annotations

from typing import Any

from .._arrays import is_dtensor, place_in, subscript
from .._native import Dict, dtype_name, logger
from .._native.errors import unsupported
from .items import is_per_rank
from .objects import Apart, Needs, registry
from .objects.apart import Found
from .objects.codec import name_of
from .parameters import walk
from .parts import Part, Path, is_torch_optimizer
from .shards import may_be_sharded


class Foresight:
    """What the items held when one run was first asked to resume them."""

    def __init__(self) -> None:
        self._classes: set[type] = set()
        self._places: dict[str, set[Path]] = {}
        self._tensors: dict[str, dict[str, tuple[int, list[int]]]] = {}
        self._has_warned = False

    def note(self, name: str, known: Apart | None, targets: Dict) -> None:
        if known is not None and name not in self._places:
            self._places[name] = {each.row.path for each in known.found}
            self._tensors[name] = _forms(targets)
            self._classes.update(type(each.value) for each in known.found)

    def check(self, name: str, item: Any, apart: Apart) -> None:
        for each in apart.found:
            path, needs = each.row.path, each.codec.needs
            is_seen = name in self._places and not each.is_hidden
            # A fresh optimizer has no state.
            is_lazy = is_torch_optimizer(item) and path[:1] == ("state",)
            if needs is Needs.CLASS and not each.codec.optional and (is_seen or is_lazy):
                self._require_class(name, each)
            elif needs is Needs.TWIN and is_seen and path not in self._places[name]:
                self._warn_of_twin(name, each)

    def check_tensors(self, name: str, flat: Dict) -> None:
        """A resume fills the arrays that the program starts with, so they must all be saved."""
        if not (first := self._tensors.get(name)):
            return
        now = _forms(flat)
        if changed := next((each for each in first if now.get(each) != first[each]), None):
            del self._tensors[name]
            logger.warning(
                'the tensor "%s" of %s was %s at resume() and is now %s, so the next resume will '
                "fail unless the program starts it like that, or as None",
                changed,
                subscript("state", name),
                *(_shown(each.get(changed)) for each in (first, now)),
            )

    def _require_class(self, name: str, found: Found) -> None:
        cls = type(found.value)
        if cls not in self._classes and not registry.is_registered(cls):
            raise unsupported(
                f"{_where(name, found)}: a resume could not make a {name_of(cls)}, since the state "
                f"starts without one; call {registry.how_to_register(cls)} before resume()"
            )

    def _warn_of_twin(self, name: str, found: Found) -> None:
        """No error, since the program may build more when it finds a checkpoint."""
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "%s is a %s that resume() was not given, and the next one will fail without it; "
                "put one there from the start",
                _where(name, found),
                name_of(type(found.value)),
            )


def require_own_items(name: str, apart: Apart) -> None:
    """For an item that the ranks share. Only a whole item can differ from rank to rank."""
    for each in apart.found:
        if each.codec.fills and each.codec.label != "stateful":
            continue
        state = Part(None, each.row.path).within(apart.plain)
        is_sharded = may_be_sharded() and any(is_dtensor(leaf) for _, leaf in walk(state))
        if is_sharded or is_per_rank(each.value):
            raise unsupported(
                f"{_where(name, each)}: each rank has its own state of this "
                f"{name_of(type(each.value))}; make it an item of its own"
            )


def _forms(flat: Dict) -> dict[str, tuple[int, list[int]]]:
    names, dtypes, shapes, *_ = flat.columns()
    return dict(zip(names, zip(dtypes, map(list, shapes), strict=True), strict=True))


def _shown(form: tuple[int, list[int]] | None) -> str:
    return f"{dtype_name(form[0])} {form[1]}" if form else "no tensor"


def _where(name: str, found: Found) -> str:
    return place_in(subscript("state", name), found.row.path)
