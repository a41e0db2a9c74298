"""The weights and configs that PEFT writes for a model's adapters."""

from __future__ import annotations

import copy
import functools
import importlib
import warnings
import weakref
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from .models import Part, adapter_layers, is_peft
from .nodes import Layout, WeightsFile

WEIGHTS_NAME = "adapter_model.safetensors"

_STATISTICS = "running_mean", "running_var", "num_batches_tracked"

_cards: weakref.WeakKeyDictionary[Any, tuple[object, bytes]] = weakref.WeakKeyDictionary()


def layout(part: Part) -> Layout:
    from .tracing import trace  # It imports torch.

    model, names = part.module, {name: name for name in part.entries}
    result = Layout({}, [])
    for adapter, folder in _folders(model).items():
        tensors, notes = trace(part, names, functools.partial(_adapter_tensors, model, adapter))
        # Under its usual name, PEFT would load what it knows of the file and not train the rest.
        file = "adapter_in_memory.safetensors" if notes else WEIGHTS_NAME
        result.weights[folder + file] = WeightsFile(tensors, {})
        result.warnings.extend(notes)
    for config in model.peft_config.values():
        base = config.base_model_name_or_path
        if base and _vocabulary_size(model) and not _local_base(base):
            result.warnings.append(
                f'the config of the base model "{base}" is not on this machine, so an export takes '
                "its vocabulary for unchanged; if you resized the embeddings, list them in "
                "modules_to_save"
            )
    return result


def write_configs(model: Any, folder: Path) -> None:
    if is_peft(model):
        _write_card(model, folder)
    for adapter, subfolder in _folders(model).items():
        config, auto_mapping = copy.copy(model.peft_config[adapter]), None
        if config.peft_type == "ADALORA" and config.rank_pattern:
            ranks = config.rank_pattern.items()
            config.rank_pattern = {key.replace(f".{adapter}", ""): rank for key, rank in ranks}
        if is_peft(model):
            base = model.base_model if config.is_prompt_learning else model.base_model.model
            config.inference_mode = True
            if config.base_model_name_or_path is None:
                config.base_model_name_or_path = vars(base).get("name_or_path") or None
            if config.task_type is None:
                kind = type(base)
                auto_mapping = {
                    "base_model_class": kind.__name__.removeprefix("FSDP"),
                    "parent_library": kind.__module__,
                }
        config.save_pretrained(str(folder / subfolder), auto_mapping_dict=auto_mapping)


def _write_card(model: Any, folder: Path) -> None:
    """PEFT compiles a template for it, which takes longer than the rest of an adapter's save."""
    facts = [
        (each.peft_type, each.task_type, each.base_model_name_or_path)
        for each in model.peft_config.values()
    ]
    if model in _cards and _cards[model][0] == facts:
        (folder / "README.md").write_bytes(_cards[model][1])
    else:
        model.create_or_update_model_card(str(folder))
        _cards[model] = facts, (folder / "README.md").read_bytes()


def merged_adapter(model: Any) -> str | None:
    return next((name for each in adapter_layers(model) for name in each.merged_adapters), None)


def running_statistics(model: Any, entries: Mapping[str, Any]) -> dict[str, Any]:
    """Training updates those of a batch norm even if its parameters are frozen."""
    norms = (each for each in model.modules() if getattr(each, "track_running_stats", False))
    if not any(each.training or not model.training for each in norms):
        return {}
    return {
        name: each
        for name, each in entries.items()
        if name.rpartition(".")[2] in _STATISTICS and ".original_module." not in name
    }


def left_out(tensors: Mapping[str, Any], saved: Collection[str]) -> list[str]:
    """The names of those `tensors` that are not `saved` under any of their names."""
    kept = {id(each) for name, each in tensors.items() if name in saved}
    return [name for name, each in tensors.items() if id(each) not in kept]


def saves_embeddings(model: Any) -> bool:
    """Whether PEFT writes the frozen embeddings too, because an adapter wraps one of them."""
    configs = getattr(model, "peft_config", {}).values()
    if all(
        each.peft_type == "TRAINABLE_TOKENS" or getattr(each, "trainable_token_indices", None)
        for each in configs
    ):
        return False
    ends = (".embed_tokens.base_layer", ".lm_head.base_layer")
    return any(f".{name}".endswith(ends) for name, _ in model.named_modules())


def is_resized(model: Any) -> bool:
    """Whether the vocabulary is known to differ from that of the base model."""
    size = _vocabulary_size(model)
    names = [each.base_model_name_or_path for each in getattr(model, "peft_config", {}).values()]
    bases = set(map(_local_base, names or [model.name_or_path]))
    return bool(size) and any(
        type(model.config).from_pretrained(base).vocab_size != size for base in bases if base
    )


def _vocabulary_size(model: Any) -> int | None:
    return getattr(getattr(model, "config", None), "vocab_size", None)


def _folders(model: Any) -> dict[str, str]:
    """Where each adapter goes. transformers would write the active one only, and lose the rest."""
    top = "default"
    if not is_peft(model):
        layers = (each for each in model.modules() if hasattr(each, "adapter_layer_names"))
        top = next((name for layer in layers for name in layer.active_adapters), top)
    return {name: "" if name == top else f"{name}/" for name in model.peft_config}


def saved_tensors(
    model: Any, adapter: str, tensors: Mapping[str, Any], **options: Any
) -> Mapping[str, Any]:
    """Those of the model's `tensors` that PEFT saves for `adapter`, under the names it gives."""
    select = importlib.import_module("peft").get_peft_model_state_dict
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about arguments that the user did not give.
        selected: Mapping[str, Any] = select(_Offline(model), dict(tensors), adapter, **options)
    return selected


def _adapter_tensors(model: Any, adapter: str, tensors: dict[str, Any]) -> dict[str, Any]:
    prefix = "" if is_peft(model) else "base_model.model."
    return {
        prefix + name: tensor for name, tensor in saved_tensors(model, adapter, tensors).items()
    }


class _Offline:
    """The model, with copies of its adapters' configs that name only a local base model.

    PEFT would ask the hub whether the vocabulary was resized, and some methods edit their config.
    """

    _tp_plan = None  # With one, PEFT would gather tensors from ranks that are not here.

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
