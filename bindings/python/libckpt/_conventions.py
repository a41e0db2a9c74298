"""What a Hugging Face model expects of its files, as additions to the rules of a restore."""

import glob
import importlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ._duplicates import duplicates
from ._errors import failure
from ._native import Reader, Rules
from ._pairing import pair


def adapt(rules: Rules, model: Any, entries: Mapping[str, Any], reader: Reader) -> Rules:
    """`rules` with the model's prefix, and skips for the strays that it declares harmless."""
    rules = rules._replace(base_prefix=rules.base_prefix or model.base_model_prefix or None)
    contents = reader.contents
    pairing = pair(contents.names(), entries, rules)
    # A run records the framework, and stores tensors as they are in memory.
    if not contents.structure()[1]:
        _refuse_converted(model, entries, pairing.origins)
    tied = {name for twins in duplicates(entries).items() for name in twins}
    # The expressions are loose ("attn.bias" finds "c_attn.bias"), so they see only the strays.
    skips = [
        *_found(model._keys_to_ignore_on_load_missing, set(pairing.missing) - tied),
        *_found(model._keys_to_ignore_on_load_unexpected, pairing.unexpected),
        *_found(_computed_buffers(model, entries), pairing.unexpected),
    ]
    return rules._replace(skip=[*rules.skip, *map(glob.escape, sorted(set(skips)))])


def _found(expressions: Iterable[str] | None, names: Iterable[str]) -> list[str]:
    return [name for name in names if any(re.search(each, name) for each in expressions or ())]


def _computed_buffers(model: Any, entries: Mapping[str, Any]) -> set[str]:
    """Finds the buffers that are not persistent. Old files hold some once in every layer."""
    names = (name for name, _ in model.named_buffers(remove_duplicate=False) if name not in entries)
    return {rf"(^|\.){re.escape('.'.join(name.split('.')[-2:]))}$" for name in names}


def _refuse_converted(model: Any, entries: Mapping[str, Any], names: Iterable[str]) -> None:
    """from_pretrained() moves or rearranges some tensors, though their names and shapes fit."""
    try:
        mapping = importlib.import_module("transformers.conversion_mapping")
    except ModuleNotFoundError:  # Before version 5, which began to convert.
        return
    conversions = mapping.get_model_conversion_mapping(model)
    for name in names:
        new, rearranged = name, False
        for conversion in conversions:
            new, matched = conversion.rename_source_key(new)
            if matched:
                # One that checks dimensions acts only on a shape that does not fit.
                operations = getattr(conversion, "operations", ())
                rearranged |= not all(getattr(each, "check_dims", False) for each in operations)
        if new in entries and (rearranged or new != name):
            raise failure(
                "mismatch",
                f'transformers converts "{name}" as it loads a {type(model).__name__}; use '
                "from_pretrained(), or restore into its state_dict() to take the file as it is",
            )
