"""What a Hugging Face model expects of its files, as additions to the rules of a restore."""

import glob
import importlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .._native import Reader, Rules
from .._native.errors import failure
from .._state.duplicates import duplicates


def extend_rules(rules: Rules, model: Any, entries: Mapping[str, Any], reader: Reader) -> Rules:
    """`rules` with the model's prefix, its renames, and skips for the names that it ignores."""
    rules = rules._replace(base_prefix=rules.base_prefix or model.base_model_prefix or None)
    stored, (_, framework) = reader.contents.names(), reader.contents.structure()
    if not framework:  # A run records that, and stores tensors as they are in memory.
        rules = _with_renames(rules, model, entries, stored)
    matches = rules.match(stored, entries)
    tied = {name for tie in duplicates(entries).items() for name in tie}
    # The expressions are loose ("attn.bias" finds "c_attn.bias"), so they see only unpaired names.
    skips = [
        *_matching(model._keys_to_ignore_on_load_missing, set(matches.missing) - tied),
        *_matching(model._keys_to_ignore_on_load_unexpected, matches.unexpected),
        *_matching(_computed_buffers(model, entries), matches.unexpected),
    ]
    return rules._replace(skip=[*rules.skip, *map(glob.escape, sorted(set(skips)))])


def _matching(expressions: Iterable[str] | None, names: Iterable[str]) -> list[str]:
    return [name for name in names if any(re.search(each, name) for each in expressions or ())]


def _computed_buffers(model: Any, entries: Mapping[str, Any]) -> set[str]:
    """Finds the buffers that are not persistent. Old files hold some once in every layer."""
    names = (name for name, _ in model.named_buffers(remove_duplicate=False) if name not in entries)
    return {rf"(^|\.){re.escape('.'.join(name.split('.')[-2:]))}$" for name in names}


def _with_renames(rules: Rules, model: Any, entries: Mapping[str, Any], stored: list[str]) -> Rules:
    """Follows from_pretrained() where it only renames, unless the caller renames."""
    conversions = _conversions(model)
    renames = {}
    for name in () if rules.rename else sorted(set(stored) - entries.keys()):
        new, operations = _convert(conversions, name)
        if new != name and not operations:
            renames[name] = new
    pairs = (text for old, new in renames.items() for text in (glob.escape(old), new))
    rules = rules._replace(rename=[*rules.rename, *pairs])
    for name, origin in rules.match(stored, entries).origins.items():
        if origin not in renames and _is_changed(conversions, name, entries):
            raise failure(
                "mismatch",
                f'transformers converts "{name}" as it loads a {type(model).__name__}; use '
                "from_pretrained(), or restore into its state_dict() to take the file as it is",
            )
    return rules


def _is_changed(conversions: list[Any], name: str, entries: Mapping[str, Any]) -> bool:
    """Whether from_pretrained() would move or rearrange a tensor although it fits as it is."""
    new, operations = _convert(conversions, name)
    # An operation that checks dimensions acts only on a shape that does not fit.
    rearranged = not all(getattr(each, "check_dims", False) for each in operations)
    return new in entries and (rearranged or new != name)


def _conversions(model: Any) -> list[Any]:
    """In the order that transformers applies them: the mere renamings first."""
    try:
        mapping = importlib.import_module("transformers.conversion_mapping")
    except ModuleNotFoundError:  # Before version 5, which began to convert.
        return []
    conversions = mapping.get_model_conversion_mapping(model)
    return sorted(conversions, key=lambda conversion: hasattr(conversion, "operations"))


def _convert(conversions: list[Any], name: str) -> tuple[str, list[Any]]:
    """The name that from_pretrained() gives a stored tensor, and what it does to its values."""
    for conversion in conversions:
        name, matched = conversion.rename_source_key(name)
        if matched and hasattr(conversion, "operations"):
            return name, conversion.operations
    return name, []
