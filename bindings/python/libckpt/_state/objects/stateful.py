"""The codecs for modules, generators and other objects with state_dict()."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._native.errors import failure, unsupported
from ..meta import is_meta
from ..module_state import ModuleState
from ..modules import Trainable, is_a, is_module
from ..optimizers import matching
from ..parts import is_object
from ..rng import as_generator
from .codec import ABSENT, Action, Codec, Needs, Stored

_LOAD_ERRORS = (IndexError, KeyError, RuntimeError, TypeError, ValueError)


def is_stateful(value: Any) -> bool:
    return not isinstance(value, type) and (as_generator(value) is not None or is_object(value))


def is_loader(value: object) -> bool:
    return is_a(value, "torch.utils.data", "DataLoader") or is_a(value, "torchdata.nodes", "Loader")


def loader_of(value: Any) -> Callable[[Any], object]:
    """The method that takes a saved state. Raises if the object could never be resumed."""
    if getattr(value, "use_stateful_dataloader", None) is False:
        raise unsupported(
            "this loader of Accelerate keeps no state; make the Accelerator with "
            "dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True)"
        )
    stateful = as_generator(value) or value
    for name in ("load_state_dict", "set_state_dict"):
        if callable(load := getattr(stateful, name, None)):
            return load  # type: ignore[no-any-return]
    raise unsupported("it could never be resumed; give it a load_state_dict()")


def state_of(value: Any) -> Any:
    loader_of(value)
    return (as_generator(value) or value).state_dict()


def state_if_any(value: Any) -> Any:
    try:
        return state_of(value)
    except Exception:  # Some objects have no state to show until they are used.
        return ABSENT


def load_state(value: Any, saved: Any) -> None:
    if is_a(value, "paddle.optimizer", "Optimizer"):
        matching.name_master_weights(saved)
    try:
        loader_of(value)(saved)
    except Exception as error:
        if type(error) not in _LOAD_ERRORS:
            raise  # The caller may be catching this particular class.
        message = f"load_state_dict() refuses what was saved: {error}"
        raise failure("mismatch", message, builtin=type(error)) from error
    if is_a(value, "torch.optim", "Optimizer"):
        matching.undo_casts(value, saved)


def _require_loader(value: Any) -> None:
    loader_of(value)


def _module_state(module: Any) -> ModuleState:
    if isinstance(module, Trainable):
        raise unsupported("trainable() works only as an item of its own")
    state = ModuleState(module)
    state.leave_to_loaders(None)
    return state


def _fixed_entries(module: Any) -> dict[str, Any]:
    fixed = _module_state(module).fixed
    if any(map(is_meta, fixed.values())):
        raise unsupported("a module on meta must be an item of its own; use a ModuleList")
    return fixed


def _update_module(stored: Stored) -> Action:
    state = _module_state(stored.twin)
    state.require_names(stored.parts)
    return lambda: state.load(stored.parts)


CODECS = (
    Codec(
        "module",
        is_module,
        lambda module: _module_state(module).entries,
        update=_update_module,
        needs=Needs.TWIN,
        targets=_fixed_entries,
        copies=True,
    ),
    Codec(
        "stateful",
        is_stateful,
        state_of,
        update=lambda stored: lambda: load_state(stored.twin, stored.parts),
        needs=Needs.TWIN,
        pattern=state_if_any,
        targets=_require_loader,
        copies=True,
    ),
)
