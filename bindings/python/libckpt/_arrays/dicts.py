"""Adds arrays to the dicts of C, and makes arrays from what readers and dicts hold."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from .._native import Columns, Dict, Reader, View
from .._native.constants import TENSOR_FROZEN
from .._native.errors import Error
from .adapter import Adapter
from .locations import prefix_error, subscript
from .lookup import adapter_of

# Tells which arrays a background save must copy at once.
Volatile = Callable[[View], bool] | None


def add(
    to: Dict,
    adapter: Adapter,
    names: Sequence[str],
    arrays: Sequence[Any],
    where: str,
    target: bool,
    volatile: Volatile = None,
    frozen: Collection[int] = (),
) -> None:
    """Adds one framework's `arrays`, in order. Row-major ones cross into C together.

    `frozen` has the ids of those to mark so.
    """
    flags = 0  # Of all that are waiting.
    dtypes: list[int] = []
    shapes: list[tuple[int, ...]] = []
    addresses: list[int] = []
    owners: list[object] = []

    def flush(end: int) -> None:
        if count := len(dtypes):
            columns = Columns(names[end - count : end], dtypes, shapes, addresses)
            to.add_columns(columns, [*owners], flags)
            del dtypes[:], shapes[:], addresses[:], owners[:]

    for index, array in enumerate(arrays):
        try:
            view = adapter.view(array, target)
        except Error as error:
            prefix_error(error, subscript(where, names[index]))
            raise
        if frozen and (id(array) in frozen) != bool(flags):
            flush(index)
            flags ^= TENSOR_FROZEN
        dtype, shape, strides, data, owner, block = view
        flagged = volatile is not None and volatile(view)
        if strides is None and isinstance(data, int) and not flagged and not block:
            dtypes.append(dtype)
            shapes.append(tuple(shape))  # The cycle collector soon ignores a plain tuple.
            addresses.append(data)
            owners.append(owner)
        else:
            flush(index)
            to.add(names[index], view, flagged, flags)
    flush(len(arrays))


def mark_filled(arrays: Iterable[Any]) -> None:
    """Call this once a load has written to `arrays`, or may have."""
    for _, alike in itertools.groupby(arrays, type):
        group = list(alike)
        if adapter := adapter_of(group[0]):
            adapter.mark_filled(group)


def _collect(names: Sequence[str], results: Iterable[Any], per_tensor: int = 1) -> list[Any]:
    """The results for the stored tensors. A failure names the tensor."""
    done: list[Any] = []
    try:
        done.extend(results)
    except Error as error:
        prefix_error(error, f'tensor "{names[len(done) // per_tensor]}"')
        raise
    return done


def _finish(adapter: Adapter, listing: Columns, blanks: Iterable[Any], device: Any) -> list[Any]:
    arrays = map(adapter.finish, blanks, listing.dtypes, itertools.repeat(device))
    return _collect(listing.names, arrays)


def read(reader: Reader, listing: Columns, adapter: Adapter, device: Any = None) -> list[Any]:
    """Fresh, independent, writable arrays for the stored tensors of `listing`."""
    fresh = map(adapter.allocate, listing.dtypes, listing.shapes, itertools.repeat(device))
    # Flattened at once: a list of so many pairs would keep the cycle collector busy.
    results = _collect(listing.names, itertools.chain.from_iterable(fresh), per_tensor=2)
    blanks, addresses = results[::2], results[1::2]
    with Dict() as targets:
        if None in addresses:
            add(targets, adapter, listing.names, blanks, "tensors", target=True)
        else:
            targets.add_columns(listing._replace(addresses=addresses), blanks)
        reader.read(targets)
    return _finish(adapter, listing, blanks, device)


def wrap(held: Dict, listing: Columns, adapter: Adapter, device: Any = None) -> list[Any]:
    """Arrays over the memory of a loaded or mapped dict, which they keep alive."""
    shared = zip(map(held.memory, listing.addresses, listing.sizes), listing.shapes, strict=True)
    # An optimizer's step counts stay on the host, and must not keep alive what went to a device.
    memories = (memory if shape else memory.copy() for memory, shape in shared)
    blanks = map(adapter.wrap, memories, listing.dtypes, listing.shapes)
    return _finish(adapter, listing, blanks, device)
