"""Finds the models of Hugging Face's libraries in the target of a restore."""

from collections.abc import Iterator, Mapping
from typing import Any

from .._state.duplicates import duplicates
from .._state.module_state import ModuleState
from .._state.modules import OMITTED_CHILDREN, is_a, plain_parameters, unwrap
from .._state.pretrained.models import is_averaged, is_diffusers, is_peft, is_pretrained


def inner(target: Any) -> Any:
    """`target` without its wrappers, of which an AveragedModel is one."""
    module = unwrap(target)
    return unwrap(module.module) if is_averaged(module) else module


def entries_of(module: Any) -> dict[str, Any]:
    return ModuleState(module).entries


def plain(module: Any) -> Any:
    """`module` without any wrapper that the names of its entries leave out."""
    module = unwrap(module)
    hidden = next((name for name in OMITTED_CHILDREN if name in module._modules), None)
    return plain(module._modules[hidden]) if hidden else module


def library_models(target: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost ones, each with the prefix of its entries."""
    if not is_a(unwrap(target), "torch.nn", "Module"):
        return
    module = plain(target)
    if is_pretrained(module) or is_peft(module) or is_diffusers(module):
        yield prefix, module
        return
    for name, child in module._modules.items():
        yield from library_models(child, f"{prefix}{name}.")


def ties(module: Any, entries: Mapping[str, Any]) -> dict[str, list[str]]:
    """For each of the module's `entries`, all the names of its memory."""
    kept = duplicates(entries)
    first: dict[int, str] = {}
    for path, parameter in plain_parameters(module):  # Sharded ones have no memory to compare.
        name = ".".join(path)
        kept[name] = first.setdefault(id(parameter), kept.get(name, name))
    groups: dict[str, list[str]] = {}
    for name in entries:
        groups.setdefault(kept.get(name, name), []).append(name)
    return {name: groups[kept.get(name, name)] for name in entries}
