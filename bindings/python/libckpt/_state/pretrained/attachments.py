"""The plans and configs that one save attaches for its items, and the names that they get."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ..._arrays import subscript
from ..modules import Trainable, is_module, unwrap
from . import models
from .plans import Plan, plan_keeping, plan_of, refusal_of


class Exports:
    """`trees` are what is stored of the items, and `default` those that an export takes unasked.

    If there are several of those, the user will name one. `kept` has the weights among the tensors
    of each item that holds its optimizer too.
    """

    def __init__(
        self,
        state: Mapping[str, Any],
        trees: Mapping[str, Any],
        default: Collection[str],
        kept: Mapping[str, Collection[str]],
    ) -> None:
        self._plans: dict[str, Plan] = {
            name: plan_of(item, trees[name], subscript("state", name))
            for name, item in state.items()
            if is_module(item) and models.exported_model(item) is not None
        }
        for name, item in state.items():
            is_other = isinstance(item, Trainable) and name not in self._plans
            if is_other and (refusal := refusal_of(item, trees[name])):
                self._plans[name] = refusal
        self._plans |= {name: plan_keeping(names) for name, names in kept.items()}
        # Configs at the top make the checkpoint look like a model, so they must describe it.
        fitting = [self._plans[name].configs for name in default if _is_plain_model(state[name])]
        is_shared = len(fitting) == len(default) and all(each == fitting[0] for each in fitting)
        self._top = fitting[0] if fitting and is_shared else {}
        self._default = next(iter(default)) if len(default) == 1 else None
        if self._default in self._plans and self._top:
            # Such as an average that is kept in a dict, which those configs describe too.
            shapes, plan = _shapes(trees[self._default]), self._plans[self._default]
            others = (name for name in trees if name not in self._plans)
            self._plans |= {name: plan for name in list(others) if _shapes(trees[name]) == shapes}

    def __bool__(self) -> bool:
        return bool(self._plans)

    def files(self, is_given: Callable[[str], bool]) -> dict[str, bytes]:
        """The contents by name, without those that the user has given."""
        files = dict(self._top)
        default = self._plans.get(self._default or "")
        theirs = default.configs if default else self._top
        for item, plan in self._plans.items():
            # What the user gave in place of the default item's file is for its equals too.
            own = {
                f"{item}.export/{name}": data
                for name, data in plan.configs.items()
                if theirs.get(name, data) != data or not (name in self._top or is_given(name))
            }
            omit = self._top.keys() - plan.configs.keys()
            if own or omit or not plan.changes_nothing:
                files |= {f"{item}.export.json": plan.encode(omit), **own}
        return {name: data for name, data in files.items() if not is_given(name)}


def _is_plain_model(item: Any) -> bool:
    """Whether from_pretrained(), given the item as it is stored, loads it or else fails."""
    return models.is_library_model(unwrap(item)) and not models.is_sentence_model(unwrap(item))


def _shapes(tree: Any) -> dict[Any, Any] | None:
    if not isinstance(tree, Mapping):
        return None
    return {name: getattr(value, "shape", None) for name, value in tree.items()}
