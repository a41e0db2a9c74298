"""The folders and files that sentence-transformers writes for a model's modules."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..modules import unwrap
from .models import Part, is_library_model, shallow_copy

_Writer = Callable[[Any, Path], None]


def parts(model: Part) -> Iterator[tuple[str, Part]]:
    """Each module that has a weights file, with the folder of that file."""
    for index, name in enumerate(model.module._modules):
        part = model.child(name)
        at_top = index == 0 and getattr(part.module, "save_in_root", False)
        yield from _parts_of_module(part, "" if at_top else f"{index}_{_kind(part)}/")


def write_configs(model: Any, folder: Path, write_inner: _Writer) -> None:
    """Has a twin without weights save itself, since each kind of module writes files of its own.

    The model card is left out: making it runs the model, and asks the hub about data sets.
    """
    _weightless(model, write_inner, {}).save(str(folder), create_model_card=False)
    for file in list(folder.rglob("*.safetensors")):
        file.unlink()


def _weightless(module: Any, write_inner: _Writer, twins: dict[Any, Any]) -> Any:
    """A module that several routes share has one twin, so that it is written once."""
    if module in twins:
        return twins[module]
    twin, torch = twins.setdefault(module, shallow_copy(module)), sys.modules["torch"]
    for kind in ("_parameters", "_buffers"):
        vars(twin)[kind] = {name: torch.nn.Parameter(torch.zeros(1)) for name in vars(module)[kind]}
    vars(twin)["_modules"] = children = {}
    for name, child in module._modules.items():
        inner = unwrap(child)
        if is_library_model(inner):
            children[name] = _only_writing_configs(inner, write_inner)
        else:
            children[name] = None if inner is None else _weightless(inner, write_inner, twins)
    return twin


def _only_writing_configs(model: Any, write: _Writer) -> Any:
    twin = shallow_copy(model)
    vars(twin)["save_pretrained"] = lambda folder, **_: write(model, Path(folder))
    return twin


def _parts_of_module(part: Part, folder: str) -> Iterator[tuple[str, Part]]:
    if routes := part.module._modules.get("sub_modules"):
        seen: set[Any] = set()
        for route, modules in routes.items():
            for index, module in enumerate(modules):
                if module not in seen:
                    seen.add(module)
                    step = part.child(f"sub_modules.{route}.{index}")
                    yield from _parts_of_module(step, f"{folder}{route}_{index}_{_kind(step)}/")
        return
    inner = [name for name, each in part.module._modules.items() if is_library_model(unwrap(each))]
    if inner or part.entries:
        yield folder, part.child(inner[0]) if inner else part


def _kind(part: Part) -> str:
    return type(part.module).__name__
