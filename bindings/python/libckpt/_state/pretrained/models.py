"""Recognises the models of Hugging Face's libraries, also inside other modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..modules import is_a, loaded_class, unwrap


class Part(NamedTuple):
    """A module inside an item. The item calls each of its `entries` by `prefix` and that name."""

    module: Any
    entries: Mapping[str, Any]
    prefix: str = ""

    def child(self, path: str) -> Part:
        start, module = f"{path}.", self.module
        for name in path.split("."):
            module = unwrap(module._modules[name])
        entries = {
            name.removeprefix(start): tensor
            for name, tensor in self.entries.items()
            if name.startswith(start)
        }
        return Part(module, entries, self.prefix + start)


def is_pretrained(value: object) -> bool:
    return is_a(value, "transformers.modeling_utils", "PreTrainedModel")


def is_peft(value: object) -> bool:
    return is_a(value, "peft.peft_model", "PeftModel")


def is_diffusers(value: object) -> bool:
    return is_a(value, "diffusers.models.modeling_utils", "ModelMixin")


def is_sentence_model(value: object) -> bool:
    """By package, since the classes have moved from one version to the next."""
    packages = (each.__module__.partition(".")[0] for each in type(value).__mro__)
    return is_a(value, "torch.nn", "Sequential") and "sentence_transformers" in packages


def is_averaged(value: object) -> bool:
    return is_a(value, "torch.optim.swa_utils", "AveragedModel")


def is_library_model(value: object) -> bool:
    return any(test(value) for test in (is_pretrained, is_peft, is_diffusers, is_sentence_model))


def adapter_layers(module: Any) -> Iterator[Any]:
    """Those that PEFT has put in place of the module's own."""
    kind = loaded_class("peft.tuners.tuners_utils", "BaseTunerLayer")
    layers = module.modules() if kind and is_a(module, "torch.nn", "Module") else ()
    return (each for each in layers if isinstance(each, kind))


def has_adapters(model: Any) -> bool:
    """Whether `model` is a PeftModel, or PEFT has replaced some of its layers in place."""
    return is_peft(model) or (
        bool(getattr(model, "peft_config", None)) and next(adapter_layers(model), None) is not None
    )


def exported_model(module: Any) -> Any:
    """`module` without any wrapper, if its export differs from what is stored. Else None."""
    module = unwrap(module)
    if is_averaged(module):
        return unwrap(module.module)
    return module if is_library_model(module) else None


def shallow_copy(module: Any) -> Any:
    """copy.copy() goes through the hooks of pickling, which some modules use to refuse it."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module))
    return twin
