"""The weights and configs that transformers writes for a model without adapters."""

from __future__ import annotations

import copy
import importlib
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .models import Part
from .nodes import Layout, WeightsFile
from .ties import tied_groups


def layout(part: Part) -> Layout:
    from .tracing import trace  # It imports torch.

    model = part.module
    ignored = set(model._keys_to_ignore_on_save or ())
    entries = {name: tensor for name, tensor in part.entries.items() if name not in ignored}
    ties = _ties(part._replace(entries=entries))
    stored = {name: name for name in entries if name not in ties}
    tensors, warnings = trace(part, stored, lambda given: _converted(model, given))
    tied, _ = trace(part, ties, lambda given: _converted(model, given)) if ties else ({}, [])
    names = {node: name for name, node in tensors.items()}
    aliases = {
        alias: names[node] for alias, node in tied.items() if node in names and alias not in tensors
    }
    return Layout({"model.safetensors": WeightsFile(tensors, aliases)}, warnings)


def write_config(model: Any, folder: Path) -> None:
    """With what `model.save_pretrained` would add to it, and the code of a custom model."""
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
    config.to_json_file(folder / "config.json")


def write_generation_config(model: Any, folder: Path) -> None:
    if model.can_generate() and model.generation_config is not None:
        config = copy.copy(model.generation_config)
        vars(config).pop("compile_config", None)  # Cannot be loaded.
        # Not save_pretrained(), which refuses sampling settings that it finds doubtful.
        config.to_json_file(folder / "generation_config.json")


def _ties(part: Part) -> dict[str, str]:
    """Maps each name that from_pretrained() ties again by itself to the name that is stored."""
    patterns = sys.modules["transformers.modeling_utils"]._get_tied_weight_keys(part.module)
    ties: dict[str, str] = {}
    for names in tied_groups(part):
        declared = [name for name in names if any(re.search(each, name) for each in patterns)]
        kept = next((name for name in names if name not in declared), names[-1])
        ties.update((name, kept) for name in declared if name != kept)
    return ties


def _converted(model: Any, tensors: dict[str, Any]) -> Mapping[str, Any]:
    if sys.modules["transformers"].__version__.startswith("4."):
        return _renamed_by_version_4(model, tensors)
    loading = importlib.import_module("transformers.core_model_loading")
    converted: Mapping[str, Any] = loading.revert_weight_conversion(model, tensors)
    return converted


def _renamed_by_version_4(model: Any, tensors: dict[str, Any]) -> Mapping[str, Any]:
    """It only renames, and does that for multimodal models in the middle of save_pretrained()."""
    families = getattr(sys.modules["transformers.modeling_utils"], "VLMS", ())
    classes = " ".join(each.__name__.lower() for each in type(model).__mro__)
    is_renamed = any(family in classes for family in families)
    mapping = model._checkpoint_conversion_mapping if is_renamed else {}
    # The mapping's keys are expressions, and the names in files are what they literally match.
    stored = {new: re.sub(r"^\^|\(.*\)", "", old) for old, new in mapping.items()}

    def renamed(name: str) -> str:
        new = next((new for new in stored if re.search(new, name)), None)
        return name if new is None else re.sub(new, stored[new], name)

    fixed: Mapping[str, Any] = model._fix_state_dict_keys_on_save(
        {renamed(name): tensor for name, tensor in tensors.items()}
    )
    return fixed
