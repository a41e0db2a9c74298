"""Restores the tensors that wrap others, as quantised ones do, by their parts."""

from collections.abc import Mapping
from typing import Any

from .._arrays import adapter_of
from .._native import Reader, Rules
from .._native.errors import failure
from .._state import nested, objects
from .._state.objects.torch import FORM, comparable
from .._state.parameters import walk


def unpacked(entries: Mapping[str, Any]) -> dict[str, Any]:
    """With the parts of each such tensor in its place, named as they are saved."""
    plain = objects.targets_in(entries, "target", by_field=False, lenient=False).plain
    return {".".join(map(str, path)): each for path, each in walk(plain) if adapter_of(each)}


def check_forms(packed: Mapping[str, Any], reader: Reader, rules: Rules) -> None:
    """Parts of the same shapes may still mean other values, as 8 bits do in a tensor of 4."""
    if not reader.contents.structure()[0]:
        return
    forms = {
        ".".join(map(str, path)): each[FORM]
        for path, each in walk(nested.outline(reader.contents))
        if isinstance(each, dict) and FORM in each
    }
    origins = rules.match(reader.contents.names(), unpacked(packed)).origins
    for part, origin in origins.items():
        name, theirs = part.rpartition(".")[0], forms.get(origin.rpartition(".")[0])
        if name in packed and theirs and comparable(theirs) != (ours := _form_of(packed[name])):
            raise failure(
                "mismatch",
                f'"{name}" is made with {ours}, but was saved with {comparable(theirs)}; quantise '
                "it as before",
            )


def _form_of(tensor: Any) -> Any:
    return comparable(objects.take_apart(tensor, "target").plain[FORM])
