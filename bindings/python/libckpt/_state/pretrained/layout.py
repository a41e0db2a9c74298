"""The weights files that `save_pretrained` would write, in terms of a module's own tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..modules import is_a, unwrap
from . import models, peft, sentence, transformers
from .models import Part
from .nodes import Join, Layout, Node, View, WeightsFile

__all__ = ["Join", "Layout", "Node", "View", "WeightsFile", "layout_of"]


def layout_of(module: Any, entries: Mapping[str, Any]) -> Layout | None:
    """None for a module that is exported as it is. `entries` are those of its ModuleState.

    No value is read. Where a library's conversion fails, the layout has the names in memory, and
    a warning that says so.
    """
    if models.exported_model(module) is None:
        return None
    tensors = {name: each for name, each in entries.items() if is_a(each, "torch", "Tensor")}
    part = Part(unwrap(module), tensors)
    return _layout(part.child("module") if models.is_averaged(part.module) else part)


def _layout(part: Part) -> Layout:
    model = part.module
    if models.is_sentence_model(model):
        whole = Layout({}, [])
        for folder, each in sentence.parts(part):
            weights, warnings = _layout(each)
            whole.weights.update((folder + name, file) for name, file in weights.items())
            whole.warnings.extend(warnings)
        return whole
    try:
        if models.is_library_model(model) and models.has_adapters(model):
            return peft.layout(part)
        if models.is_pretrained(model):
            return transformers.layout(part)
    except Exception as error:  # The library's own code, on tensors that it does not expect.
        warning = (
            f"cannot follow how save_pretrained() converts {type(model).__name__} "
            f'({type(error).__name__}: {error}), so an export has "{next(iter(part.entries), "")}" '
            "and the rest as they are in memory; resume the model and call save_pretrained()"
        )
        return Layout(_unchanged(part), [warning])
    return Layout(_unchanged(part), [])


def _unchanged(part: Part) -> dict[str, WeightsFile]:
    stem = "diffusion_pytorch_model" if models.is_diffusers(part.module) else "model"
    tensors: dict[str, Node] = {name: part.prefix + name for name in part.entries}
    return {f"{stem}.safetensors": WeightsFile(tensors, {})}
