"""The folders and files that sentence-transformers writes for a model's modules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..modules import unwrap
from .models import Part, is_library_model


def parts(model: Part) -> Iterator[tuple[str, Part]]:
    """Each module that has a weights file, with the folder of that file."""
    for index, name in enumerate(model.module._modules):
        part = model.child(name)
        at_top = index == 0 and getattr(part.module, "save_in_root", False)
        yield from _parts_of_module(part, "" if at_top else f"{index}_{_kind(part)}/")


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
