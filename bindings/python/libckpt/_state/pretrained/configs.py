"""The files that let `from_pretrained` load the export of a Hugging Face model."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..modules import unwrap
from .models import is_pretrained


def find_model(candidates: Iterable[object]) -> Any:
    """A Hugging Face model whose config describes every one of `candidates`, or None."""
    models = [unwrap(candidate) for candidate in candidates]
    if not models or not all(map(_is_described_by_config, models)):
        return None
    first, *others = models
    if any(type(other) is not type(first) or other.config != first.config for other in others):
        return None
    return first


def write_configs(model: Any, folder: Path, attached: Iterable[str]) -> None:
    """Writes the configs of `model`, except those that are in `folder` or `attached` already."""
    configs = {"config.json": _completed_config(model, folder)}
    if model.can_generate() and model.generation_config is not None:
        configs["generation_config.json"] = copy.copy(model.generation_config)
        vars(configs["generation_config.json"]).pop("compile_config", None)  # Cannot be loaded.
    for name in configs.keys() - attached:
        # Not save_pretrained(): its checks of sampling settings must not make a save fail.
        if not (folder / name).exists():
            configs[name].to_json_file(folder / name)


def _is_described_by_config(model: Any) -> bool:
    """Adapters rename the weights, and from_pretrained would quietly initialise them anew."""
    return is_pretrained(model) and not getattr(model, "_hf_peft_config_loaded", False)


def _completed_config(model: Any, folder: Path) -> Any:
    """A copy of the config with what `model.save_pretrained` would add to it."""
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__.removeprefix("FSDP")]
    dtype_key = "dtype" if hasattr(config, "dtype") else "torch_dtype"
    setattr(config, dtype_key, str(model.dtype).removeprefix("torch."))
    # It names the file that the model came from, which the export does not have.
    vars(config).pop("transformers_weights", None)
    for custom in (model, config):
        if custom._auto_class is not None:
            save_code = sys.modules["transformers.dynamic_module_utils"].custom_object_save
            save_code(custom, folder, config=config)
    return config
