"""The weights and configs that PEFT writes for a model's adapters."""

from __future__ import annotations

import copy
import functools
import importlib
import warnings
from pathlib import Path
from typing import Any

from .models import Part, is_peft
from .nodes import Layout, WeightsFile


def layout(part: Part) -> Layout:
    from .tracing import trace  # It imports torch.

    model, names = part.module, {name: name for name in part.entries}
    result = Layout({}, [])
    for adapter, folder in _folders(model).items():
        tensors, notes = trace(part, names, functools.partial(_adapter_tensors, model, adapter))
        result.weights[f"{folder}adapter_model.safetensors"] = WeightsFile(tensors, {})
        result.warnings.extend(notes)
    return result


def _folders(model: Any) -> dict[str, str]:
    """Where each adapter goes. transformers would write the active one only, and lose the rest."""
    top = "default"
    if not is_peft(model):
        layers = (each for each in model.modules() if hasattr(each, "adapter_layer_names"))
        top = next((name for layer in layers for name in layer.active_adapters), top)
    return {name: "" if name == top else f"{name}/" for name in model.peft_config}


def _adapter_tensors(model: Any, adapter: str, tensors: dict[str, Any]) -> dict[str, Any]:
    select = importlib.import_module("peft").get_peft_model_state_dict
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about arguments that the user did not give.
        selected = select(_Offline(model), state_dict=tensors, adapter_name=adapter)
    prefix = "" if is_peft(model) else "base_model.model."
    return {prefix + name: tensor for name, tensor in selected.items()}


class _Offline:
    """The model, with copies of its adapters' configs that name only a local base model.

    PEFT would ask the hub whether the vocabulary was resized, and some methods edit their config.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self.peft_config = {name: copy.copy(each) for name, each in model.peft_config.items()}
        for config in self.peft_config.values():
            config.base_model_name_or_path = _local_base(config.base_model_name_or_path)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


def _local_base(name: str | None) -> str | None:
    """The folder with the config of the base model, which may be in the hub's cache."""
    if not name or Path(name, "config.json").exists():
        return name
    try:
        cached = importlib.import_module("huggingface_hub").try_to_load_from_cache(
            name, "config.json"
        )
    except ValueError:  # The name is a path.
        return None
    return str(Path(cached).parent) if isinstance(cached, str) else None
