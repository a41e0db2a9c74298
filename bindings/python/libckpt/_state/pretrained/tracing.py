"""Finds out what a library's conversion does, by running it on tensors that have no values."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .models import Part
from .nodes import Join, Node, View, names_in, simplified

_ATEN = torch.ops.aten


class _Computed(NamedTuple):
    """Values that are more than a rearrangement of the `names` that they come from."""

    names: frozenset[str]
    conversion: str


def trace(
    part: Part, names: Mapping[str, str], convert: Callable[[dict[str, Any]], Mapping[str, Any]]
) -> tuple[dict[str, Node], list[str]]:
    """The results of `convert`, and warnings. `names` maps its arguments to entries of `part`.

    Entries from which it computes values are among the results as they are, under their own names.
    """
    tracer = _Tracer(part)
    # In inference mode, torch would not break reshape() and the like down to views and copies.
    with torch.inference_mode(False), torch.no_grad():
        given = {name: tracer.stand_in(entry) for name, entry in names.items()}
        with tracer, _IndicesWithValues():
            results = convert(given)
        found = {name: tracer.origin(tensor) for name, tensor in results.items()}
    return _without_computed(found, part)


def _without_computed(
    found: Mapping[str, Node | _Computed], part: Part
) -> tuple[dict[str, Node], list[str]]:
    nodes = {name: node for name, node in found.items() if not isinstance(node, _Computed)}
    computed = {name: node for name, node in found.items() if isinstance(node, _Computed)}
    kept = {name for each in computed.values() for name in each.names}
    # A loader that met both an entry and pieces of it would take one of them for the other.
    while pieces := [name for name, node in nodes.items() if not kept.isdisjoint(names_in(node))]:
        kept.update(name for piece in pieces for name in names_in(nodes.pop(piece)))
    nodes.update((name.removeprefix(part.prefix), name) for name in sorted(kept))
    warnings: dict[str, str] = {}
    for name, (names, conversion) in computed.items():
        fate = f'has "{min(names)}" and its like as they are in memory' if names else "lacks it"
        warnings.setdefault(
            conversion,
            f'save_pretrained() computes "{name}" (in {conversion}), which an export cannot do, so '
            f"it {fate}; resume the model and call save_pretrained() for that form",
        )
    return nodes, list(warnings.values())


class _IndicesWithValues(TorchFunctionMode):  # type: ignore[misc]
    """torch would turn a list that indexes a meta tensor into another meta tensor."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.Tensor.__getitem__:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(map(_is_flat_list, parts)):
                made = (torch.tensor(each) if _is_flat_list(each) else each for each in parts)
                args = args[0], tuple(made)
        return func(*args, **kwargs or {})


def _is_flat_list(index: object) -> bool:
    return isinstance(index, list) and bool(index) and all(isinstance(each, int) for each in index)


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
    """Knows for the storage of each meta tensor what it would hold. Views need no attention."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._part = part
        self._contents: dict[int, tuple[Node | _Computed, torch.Tensor]] = {}
        # A conversion may go to the module itself, whose tensors it must neither read nor change.
        own = (*part.module.named_parameters(), *part.module.named_buffers())
        self._own_names = {id(tensor): name for name, tensor in own if name in part.entries}

    def stand_in(self, name: str) -> torch.Tensor:
        entry = self._part.entries[name]
        return self._holding(self._part.prefix + name, entry.shape, entry.dtype)

    def origin(self, tensor: torch.Tensor) -> Node | _Computed:
        tensor = self._replaced(tensor)
        if not self._is_traced(tensor):
            return _Computed(frozenset(), type(self._part.module).__name__)
        source, whole = self._contents[_storage(tensor)]
        if isinstance(source, _Computed):
            return source
        if tensor.dtype != whole.dtype:
            return _Computed(frozenset(names_in(source)), "a change of dtype")
        view = View(source, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())
        return simplified(view, whole.shape)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.is_view and self._is_traced(args[0]):  # Most calls, so it is worth a short cut.
            return func(*args, **kwargs)
        args, kwargs = tree_map_only(torch.Tensor, self._replaced, (args, kwargs))
        inputs = [each for each in tree_leaves((args, kwargs)) if self._is_traced(each)]
        if not inputs or func.is_view or func is _ATEN._unsafe_view.default:
            return func(*args, **kwargs)
        moved = self._move(func.overloadpacket, args, kwargs)
        return self._compute(func, args, kwargs, inputs) if moved is None else moved

    def _move(self, operation: Any, args: Any, kwargs: Any) -> torch.Tensor | None:
        """The result of an operation that only copies elements, or None."""
        first = args[0]
        if operation in (_ATEN.clone, _ATEN._to_copy):
            return self._join([first], 0) if kwargs.get("dtype") in (None, first.dtype) else None
        if operation in (_ATEN.cat, _ATEN.stack):
            dim = args[1] if len(args) > 1 else 0
            parts = [each.unsqueeze(dim) for each in first] if operation is _ATEN.stack else first
            return self._join(parts, dim)
        if operation is _ATEN.embedding and not args[1].is_meta:
            rows = self._select(first, 0, args[1].flatten())
            return None if rows is None else rows.view(*args[1].shape, first.shape[1])
        if operation is _ATEN.index:
            *others, index = args[1]
            if all(each is None for each in others) and index.dim() == 1 and not index.is_meta:
                return self._select(first, len(others), index)
        return None

    def _select(self, tensor: torch.Tensor, dim: int, index: torch.Tensor) -> torch.Tensor | None:
        runs: list[list[int]] = []
        for position in torch.arange(tensor.shape[dim], device="cpu")[index.cpu()].tolist():
            if runs and sum(runs[-1]) == position:
                runs[-1][1] += 1
            else:
                runs.append([position, 1])
        return self._join([tensor.narrow(dim, *run) for run in runs or [[0, 0]]], dim)

    def _join(self, parts: Sequence[torch.Tensor], dim: int) -> torch.Tensor | None:
        parts = [each for each in parts if each.numel()] or parts[:1]
        nodes = [node for node in map(self.origin, parts) if not isinstance(node, _Computed)]
        if len(nodes) < len(parts) or len({each.dtype for each in parts}) > 1:
            return None
        shape = list(parts[0].shape)
        if len(parts) == 1:
            return self._holding(nodes[0], shape, parts[0].dtype)
        shape[dim] = sum(each.shape[dim] for each in parts)
        return self._holding(Join(tuple(nodes), dim % len(shape)), shape, parts[0].dtype)

    def _compute(self, func: Any, args: Any, kwargs: Any, inputs: Iterable[torch.Tensor]) -> Any:
        names: set[str] = set()
        conversion = _calling_conversion()
        for origin in map(self.origin, inputs):
            if isinstance(origin, _Computed):
                names.update(origin.names)
                conversion = origin.conversion
            else:
                names.update(names_in(origin))
        if func._schema.is_mutable and not args[0].is_meta:
            raise NotImplementedError(f"{conversion} fills a new tensor piece by piece")
        args, kwargs = tree_map_only(torch.Tensor, lambda each: each.to("meta"), (args, kwargs))
        result = func(*args, **({**kwargs, "device": "meta"} if "device" in kwargs else kwargs))
        for each in tree_leaves(result):
            if isinstance(each, torch.Tensor):
                self._contents[_storage(each)] = (_Computed(frozenset(names), conversion), each)
        return result

    def _holding(self, node: Node, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=dtype, device="meta")
        # The second tensor keeps the shape even if the first is transposed in place.
        self._contents[_storage(tensor)] = (node, tensor.detach())
        return tensor

    def _replaced(self, tensor: torch.Tensor) -> torch.Tensor:
        name = self._own_names.get(id(tensor))
        return tensor if name is None else self.stand_in(name)

    def _is_traced(self, value: Any) -> bool:
        return type(value) is torch.Tensor and value.is_meta and _storage(value) in self._contents


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _calling_conversion() -> str:
    """The class, or else the function, in a Hugging Face library that is calling torch."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "libckpt"):
            owner = frame.f_locals.get("self")
            return frame.f_code.co_name if owner is None else type(owner).__name__
    return "a conversion"
