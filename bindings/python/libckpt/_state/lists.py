"""Lists with a tensor for each parameter, such as an EMA's, which only their order ties to them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .._arrays import adapter_of
from .modules import is_a
from .parameters import Names, mismatch, walk
from .parts import Path

_Shapes = list[tuple[int, ...]]


def describe(tree: Any, skipped: Collection[Path], names: Names) -> dict[str, list[str]]:
    """For each module whose parameters have the shapes of a list in `tree`, their names."""
    followed: dict[str, list[str]] = {}
    for _, shapes in _lists(tree, skipped):
        followed |= dict(_followed(shapes, names))
    return followed


def check_order(recorded: Mapping[str, list[str]], names: Names, where: str) -> None:
    """It is refused rather than sorted, since equal shapes do not prove what a list follows."""
    for holder, before in recorded.items():
        places = {name: place for place, name in enumerate(names.modules.get(holder, ()))}
        before = [name for name in before if name in places]
        for old, new in zip(before, sorted(before, key=places.__getitem__), strict=True):
            if old != new:
                raise mismatch(
                    f'{where} lists a tensor for each parameter of "{holder}", which now has '
                    f'"{new}" before "{old}"'
                )


def check_shapes(tree: Any, saved: Any, names: Names, where: str) -> None:
    """All that can be checked of a checkpoint that names no parameters."""
    theirs = dict(_lists(saved, ()))
    for path, shapes in _lists(tree, ()):
        other = theirs.get(path, shapes)
        if other != shapes and sorted(other) == sorted(shapes):
            for holder, _ in _followed(shapes, names):
                raise mismatch(
                    f'{where} lists a tensor for each parameter of "{holder}", and was saved with '
                    "them in another order"
                )


def has_lists(tree: Any) -> bool:
    return any(_lists(tree, ()))


def has_unnamed_tensors(tree: Any, skipped: Collection[Path]) -> bool:
    """Whether a list or an integer key leads to a tensor that is no scalar."""
    return any(
        adapter_of(value) and value.shape and any(isinstance(key, int) for key in path)
        for path, value in walk(tree, skipped)
    )


def _lists(tree: Any, skipped: Collection[Path]) -> Iterator[tuple[Path, _Shapes]]:
    for path, value in walk(tree, skipped):
        if isinstance(value, list | tuple) and len(value) > 1 and all(map(adapter_of, value)):
            yield path, list(map(_shape, value))


def _followed(shapes: _Shapes, names: Names) -> Iterator[tuple[str, list[str]]]:
    for holder, parameters in names.modules.items():
        first_names = {id(each): name for name, each in reversed(parameters.items())}
        every = [name for name, each in parameters.items() if first_names[id(each)] == name]
        for listed in (every, [name for name in every if _is_trained(parameters[name])]):
            if len(listed) == len(shapes) and shapes == [_shape(parameters[n]) for n in listed]:
                yield holder, listed
                return


def _shape(tensor: Any) -> tuple[int, ...]:
    lazy = is_a(tensor, "torch.nn.parameter", "UninitializedTensorMixin")
    return (-1,) if lazy else tuple(tensor.shape)


def _is_trained(parameter: Any) -> bool:
    is_torch = is_a(parameter, "torch", "Tensor")
    return bool(parameter.requires_grad if is_torch else not parameter.stop_gradient)
