"""The settings of a PEFT adapter that decide what its tensors mean."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from .._native import logger
from .._native.errors import failure

# These only describe, initialise or train an adapter, or else show in the names of its tensors.
# Any other setting counts, so that a method that is new to this list is refused and not misread.
_IRRELEVANT = re.compile(
    r"auto_mapping|base_model_name_or_path|revision|peft_version|task_type|inference_mode"
    r"|.*init.*|.*dropout.*|tokenizer_.*|megatron_.*|save_.*"
    r"|(runtime|loftq|eva|corda|astra|lora_ga)_config"
    r"|tfinal|deltaT|beta[12]|orth_reg_weight|total_step|target_r"
    r"|target_.*|.*_modules|modules_to_.*|layers_.*|bias|fan_in_fan_out|ensure_weight_tying"
)
_PLACES = "target_modules", "target_parameters", "modules_to_save", "layers_to_transform"
# The ways to initialise LoRA that leave the base model's weights as they are.
_PLAIN_STARTS = ("gaussian", "eva", "orthogonal")


def difference(stored: Any, config: Any, adapter: str) -> str | None:
    """A setting in which the `stored` JSON differs from the model's `config`, in words."""
    if not isinstance(stored, Mapping):
        return f'the stored config of the adapter "{adapter}" is not a JSON object'
    ours = json.loads(json.dumps(config.to_dict(), default=_as_json))
    # A setting that an older PEFT did not have had its default.
    theirs = {key: stored.get(key, getattr(type(config), key, None)) for key in ours}
    keys = [key for key in ours if not _IRRELEVANT.fullmatch(key)]
    if _scaling(ours) and _scaling(ours) == _scaling(theirs):  # The shapes show another rank.
        keys = [key for key in keys if key not in ("r", "lora_alpha", "use_rslora")]
    if _change_to_base(ours) != _change_to_base(theirs):
        keys.append("init_lora_weights")
    for key in keys:
        if (ours[key] or None) != (theirs[key] or None):
            return _in_words(key, theirs[key], ours[key], adapter)
    return None


def difference_in_training(stored: Any, config: Any, adapter: str) -> str | None:
    """The same for a loader that does not compare names, so the layers that it is on count too."""
    if isinstance(stored, Mapping):
        for key in _PLACES:
            theirs, ours = (_as_set(each.get(key)) for each in (stored, vars(config)))
            if theirs != ours:
                return _in_words(key, sorted(theirs), sorted(ours), adapter)
        if config.peft_type == "ADALORA":  # Its training fills this in.
            stored = {**stored, "rank_pattern": config.rank_pattern}
    return difference(stored, config, adapter)


def _as_set(value: Any) -> set[Any]:
    return set(value) if isinstance(value, list | set | tuple) else {value} - {None}


def _in_words(key: str, theirs: object, ours: object, adapter: str) -> str:
    return (
        f"the stored adapter has {key}={theirs!r}, and the model's adapter "
        f'"{adapter}" has {key}={ours!r}'
    )


def check_new_base(config: Any, adapter: str) -> None:
    """Some adapters begin with values that PEFT has computed from the base model's."""
    advice = "restore the base model first, and then add the adapter"
    if start := _change_to_base(vars(config)):
        raise failure(
            "mismatch",
            f'the adapter "{adapter}" was split off the weights that the model has now '
            f"(init_lora_weights={start!r}); {advice}",
        )
    for key in ("use_dora", "trainable_token_indices", "token_indices"):
        if getattr(config, key, None):
            logger.warning(
                'the adapter "%s" keeps values that it took from the weights before this restore '
                "(%s); unless you also restore the adapter, %s",
                *(adapter, key, advice),
            )


def _as_json(value: object) -> object:
    return sorted(value) if isinstance(value, set) else str(value)


def _scaling(config: Mapping[str, Any]) -> float | None:
    alpha, rank = config.get("lora_alpha"), config.get("r")
    patterns = config.get("rank_pattern") or config.get("alpha_pattern")
    if patterns or not isinstance(alpha, int | float) or not isinstance(rank, int) or rank < 1:
        return None
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)


def _change_to_base(config: Mapping[str, Any]) -> str | None:
    start = config.get("init_lora_weights")
    return start if isinstance(start, str) and start.lower() not in _PLAIN_STARTS else None
