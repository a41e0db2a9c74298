"""What a load leaves without values in a torch module that was on the meta device."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from typing import Any

from .._native import logger
from .meta import is_meta, own_tensors
from .modules import is_a, unwrap
from .pretrained import is_pretrained

_SHOWN = 3


class Unfilled:
    """Make it before a load, which hides whether the module was ever initialised."""

    def __init__(self, module: Any) -> None:
        self._module = unwrap(module)
        self._buffers = {
            name: (layer, key)
            for name, layer, holder, key in _tensors(self._module)
            if holder is layer._buffers and key in layer._non_persistent_buffers_set
        }
        self._was_blank = bool(self._buffers) and _was_never_initialised(self._module)
        self._was_on_meta = any(each.is_meta for each in _parameters(self._module))
        self._lost_ties = list(_lost_ties(self._module)) if self._was_on_meta else []

    @property
    def names(self) -> list[str]:
        """The buffers that state_dict() leaves out, so that no file fills them."""
        return list(self._buffers)

    def settle(self, where: str) -> None:
        """After the load: computes those on meta where that can be done, and warns of the rest."""
        device = next((each.device for each in _parameters(self._module) if not each.is_meta), None)
        on_meta, doubtful = [], []
        for name, (layer, key) in self._buffers.items():
            buffer = layer._buffers[key]
            if not (is_meta(buffer) or self._was_blank) or not buffer.numel():
                continue
            right = self._computed(layer, key)
            if not is_meta(buffer):
                doubtful += [] if right is not None and right.equal(buffer.cpu()) else [name]
            elif right is not None and device is not None:
                layer._buffers[key] = right.to(device)
            else:
                on_meta.append(name)
        buffers = f"{where} has buffers that no file fills"
        _warn(
            buffers, on_meta, "they are still on the meta device; compute them as __init__() does"
        )
        _warn(buffers, doubtful, "after to_empty() they hold garbage until you compute them again")
        if self._was_on_meta:
            self._warn_of_rest(where)

    def _warn_of_rest(self, where: str) -> None:
        left = [
            name
            for name, _, holder, key in own_tensors(self._module)
            if is_meta(holder[key]) and name not in self._buffers
        ]
        remedy = "give them memory and initialise them, since torch may compute garbage from them"
        _warn(f"{where} has tensors that are still on the meta device", left, remedy)
        remedy = "call its tie_weights() after init_empty_weights(), and before all else"
        _warn(f"{where} has untied embeddings that its config ties", self._lost_ties, remedy)

    def _computed(self, layer: Any, key: str) -> Any:
        """What transformers would make of it in from_pretrained(), or None."""
        torch, owner = sys.modules["torch"], _nearest_pretrained(self._module, layer)
        if owner is None:
            return None
        results = []
        for filler in (0, 1):  # What comes out the same over both has been written whole.
            trial = _without_tensors(layer)
            for name, each in layer._buffers.items():
                blank = None if each is None else torch.empty_like(each, device="cpu")
                trial._buffers[name] = None if blank is None else blank.fill_(filler)
            try:
                with torch.random.fork_rng([]), torch.no_grad(), torch.device("cpu"):
                    owner._init_weights(trial)
            except Exception:  # It needs more of the layer than a trial has.
                return None
            results.append(trial._buffers[key])
        return results[0] if results[0].equal(results[1]) else None


def _tensors(module: Any) -> Iterator[tuple[str, Any, dict[str, Any], str]]:
    return own_tensors(module) if is_a(module, "torch.nn", "Module") else iter(())


def _parameters(module: Any) -> list[Any]:
    return list(module.parameters()) if is_a(module, "torch.nn", "Module") else []


def _without_tensors(layer: Any) -> Any:
    """A copy whose parameters are on meta and that has no buffers, so that nothing can change."""
    torch, trial = sys.modules["torch"], copy.copy(layer)
    vars(trial).update(_parameters={}, _modules={}, _buffers={})
    for name, each in layer._parameters.items():
        blank = None if each is None else torch.empty(each.shape, dtype=each.dtype, device="meta")
        trial._parameters[name] = None if blank is None else torch.nn.Parameter(blank, False)
    for name, child in layer._modules.items():
        trial._modules[name] = None if child is None else _without_tensors(child)
    return trial


def _nearest_pretrained(module: Any, layer: Any) -> Any:
    models = filter(is_pretrained, module.modules())
    holders = [each for each in models if any(child is layer for child in each.modules())]
    return holders[-1] if holders else None


def _lost_ties(module: Any) -> Iterator[str]:
    for path, each in module.named_modules():
        if is_pretrained(each) and getattr(each.config, "tie_word_embeddings", False):
            head = getattr(each.get_output_embeddings(), "weight", None)
            if is_meta(head) and head is not getattr(each.get_input_embeddings(), "weight", head):
                yield path or type(each).__name__


def _was_never_initialised(module: Any) -> bool:
    """to_empty() makes new parameters, and torch counts the writes of every initialiser."""
    parameters = _parameters(module)
    return bool(parameters) and not any(
        each.is_meta or each.is_inference() or each._version for each in parameters
    )


def _warn(problem: str, names: list[str], consequence: str) -> None:
    if names:
        shown = ", ".join(
            [f'"{name}"' for name in names[:_SHOWN]] + ["more"] * (len(names) > _SHOWN)
        )
        logger.warning("%s (%s); %s", problem, shown, consequence)
