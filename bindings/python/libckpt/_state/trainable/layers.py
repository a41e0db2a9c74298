"""What is known of particular layers: which of their frozen parameters are no part of a base."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ..modules import is_a, plain_parameters
from ..parameters import memory_of
from ..pretrained import models, peft

# Paddle's batch and spectral norms have these as frozen parameters, where torch's have buffers.
_PADDLE_STATISTICS = "_mean", "_variance", "weight_u", "weight_v"


def is_paddle_statistic(name: str) -> bool:
    return name.rpartition(".")[2] in _PADDLE_STATISTICS


def never_in_base(module: Any, parameters: Mapping[str, Any]) -> set[str]:
    """The names of those that another start of the program would not have."""
    if not is_a(module, "torch.nn", "Module"):
        return {name for name in parameters if is_paddle_statistic(name)}
    uses = collections.Counter(map(memory_of, parameters.values()))
    found = {id(each) for layer in module.modules() for each in _not_from_base(layer, uses)}
    return {name for name, each in parameters.items() if id(each) in found}


def _not_from_base(layer: Any, uses: Mapping[object, int]) -> Iterator[Any]:
    if vars(layer).get("max_norm") is not None:  # An embedding that rescales what it looks up.
        yield from layer.parameters()
    # PEFT freezes the adapters that are not active, whether they are trained or still random.
    holders = getattr(type(layer), "adapter_layer_names", ())
    for name in ["prompt_encoder"] if models.is_peft(layer) else holders:
        if (adapters := layer._modules.get(name)) is not None:
            yield from adapters.parameters()
    if is_a(layer, "peft.utils.other", "ModulesToSaveWrapper"):
        # What a trained copy replaces is mostly a new head, unless it is tied to the embeddings.
        yield from (
            each for each in layer.original_module.parameters() if uses[memory_of(each)] < 2
        )
    if models.is_pretrained(layer):
        yield from _newly_initialised(layer)
    if models.is_pretrained(layer) or models.is_peft(layer):
        yield from _embeddings_of_its_own(layer)


def _newly_initialised(model: Any) -> list[Any]:
    """from_pretrained() flags what it loads, and draws the rest at random."""
    loaded: dict[bool, list[Any]] = {False: [], True: []}
    for _, each in plain_parameters(model):
        if not is_a(each, "torch.nn.parameter", "UninitializedTensorMixin"):
            loaded[bool(vars(each).get("_is_hf_initialized"))].append(each)
    new, old = (sum(math.prod(each.shape) for each in part) for part in loaded.values())
    return loaded[False] if new < old else []  # Else it was built or converted in another way.


def _embeddings_of_its_own(model: Any) -> list[Any]:
    """PEFT writes them beside an adapter if they have new rows, or the user may have set some."""
    try:
        layers = [model.get_input_embeddings(), model.get_output_embeddings()]
        wrapped = [each for each in layers if hasattr(each, "base_layer")]
        if not peft.is_resized(model):
            layers = wrapped if wrapped and peft.saves_embeddings(model) else []
    except (AttributeError, NotImplementedError, OSError, ValueError):  # Then nobody can tell.
        return []
    return [each for layer in layers if layer is not None for each in layer.parameters()]
