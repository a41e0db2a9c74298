"""Lists with a tensor for each parameter, such as an EMA's, which only their order ties to them."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from ..._arrays import adapter_of, is_dtensor
from ..modules import is_a
from ..parameters import Names, mismatch, walk
from ..parts import Path

_Shapes = list[tuple[int, ...]]


def describe(tree: Any, skipped: Collection[Path], names: Names) -> dict[str, list[str]]:
    """For each module whose parameters have the shapes of a stretch of a list, their names."""
    followed: dict[str, list[str]] = {}
    for _, shapes in _lists(tree, skipped):
        followed |= dict(_followed(shapes, names))
    return followed


def check_order(recorded: Mapping[str, list[str]], item: Any, names: Names, where: str) -> None:
    """It is refused rather than sorted, since equal shapes do not prove what a list follows."""
    for holder, before in recorded.items():
        places = {name: place for place, name in enumerate(names.modules.get(holder, ()))}
        before = [name for name in before if name in places]
        now = sorted(before, key=places.__getitem__)
        if before == now:
            continue
        # A list in an order of its own shows that, while it still holds copies of the parameters.
        parameters = names.modules[holder]
        if _copies(item, parameters, before) and not _copies(item, parameters, now):
            continue
        old, new = next(each for each in zip(before, now, strict=True) if each[0] != each[1])
        raise mismatch(
            f'{where} lists a tensor for each parameter of "{holder}", which now has "{new}" '
            f'before "{old}"',
            "build it as before; or if the list has kept its order, leave it out of the resume "
            "and give it what the checkpoint's load() returns",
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
            yield path, list(map(shape_of, value))


def _followed(shapes: _Shapes, names: Names) -> Iterator[tuple[str, list[str]]]:
    for holder, parameters in names.modules.items():
        first_names = {id(each): name for name, each in reversed(parameters.items())}
        every = [name for name, each in parameters.items() if first_names[id(each)] == name]
        for listed in (every, [name for name in every if is_trained(parameters[name])]):
            if _has_stretch(shapes, [shape_of(parameters[n]) for n in listed], operator.eq):
                yield holder, listed
                return


def _has_stretch(whole: Sequence[Any], part: list[Any], same: Callable[[Any, Any], bool]) -> bool:
    return len(part) > 1 and any(
        all(same(whole[start + index], each) for index, each in enumerate(part))
        for start in range(len(whole) - len(part) + 1)
    )


def _copies(item: Any, parameters: Mapping[str, Any], order: list[str]) -> bool:
    """By its attributes, since its state_dict() might wait for the other ranks."""
    wanted = [parameters[name] for name in order]
    return any(
        isinstance(value, list | tuple) and _has_stretch(value, wanted, _is_copy)
        for _, value in walk(item if isinstance(item, Mapping) else getattr(item, "__dict__", {}))
    )


def _is_copy(*tensors: Any) -> bool:
    if all(is_a(each, "torch", "Tensor") for each in tensors):
        copy, source = (each._local_tensor if is_dtensor(each) else each for each in tensors)
        with contextlib.suppress(RuntimeError, ValueError):  # It is lazy, or has no values.
            return bool(copy.equal(source.detach().to(copy)))
    return False


def shape_of(tensor: Any) -> tuple[int, ...]:
    lazy = is_a(tensor, "torch.nn.parameter", "UninitializedTensorMixin")
    return (-1,) if lazy else tuple(tensor.shape)


def is_trained(parameter: Any) -> bool:
    is_torch = is_a(parameter, "torch", "Tensor")
    return bool(parameter.requires_grad if is_torch else not parameter.stop_gradient)
