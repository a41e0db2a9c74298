"""Converting, averaging and comparing stored weights, without loading them."""

import contextlib
from collections.abc import Iterable
from typing import Any, SupportsFloat

from .. import _native
from .._files.checkpoint import StrPath
from .._files.sources import Source, open_source, source_list
from .._native import Difference, Path, Report
from .._native.errors import invalid
from .._state import arguments
from .._state.arguments import Patterns
from .._stores import Location, location
from .report import collect_report
from .rules import Renames, build_rules


def convert(
    source: Source,
    dest: StrPath,
    *,
    skip: Patterns = (),
    only: Patterns = (),
    rename: Renames = None,
    rules: Path | None = None,
    item: str | None = None,
    dtype: Any = None,
    max_shard_size: int | str | None = None,
    exclude: Patterns = (),
) -> Report:
    """Writes `source` to `dest`, applying the rules of restore(). `dtype` casts the floats.

    If `dest` is named like a tensor file, that file is written. Otherwise it is a model folder,
    with the config and the tokenizer of `source`, but without the files that match `exclude`.
    """
    all_rules = build_rules({"skip": skip, "only": only, "rename": rename, "rules": rules})
    options = arguments.export_options(None, dtype, max_shard_size, exclude)
    with open_source(source, item, side_files=True) as reader:
        return collect_report(lambda outcomes: reader.convert(dest, all_rules, options, outcomes))


def average(
    sources: Iterable[Source],
    dest: StrPath,
    *,
    weights: Iterable[SupportsFloat] | None = None,
    item: str | None = None,
    dtype: Any = None,
    max_shard_size: int | str | None = None,
    exclude: Patterns = (),
) -> Location:
    """Writes the mean of `sources` to `dest`, a file or folder as for convert(), and returns it.

    `weights` are divided by their sum. Integer tensors and other files come from the newest source:
    the highest step if all are checkpoints, or else the last. Names, dtypes and shapes must agree.
    """
    listed = source_list(sources)
    numbers = None if weights is None else list(map(float, weights))
    if numbers is not None and len(numbers) != len(listed):
        raise invalid(f"there are {len(numbers)} weights for {len(listed)} sources")
    options = arguments.export_options(None, dtype, max_shard_size, exclude)
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(open_source(each, item, side_files=True)) for each in listed]
        _native.average(readers, numbers, dest, options)
    return location(dest)


def diff(a: Source, b: Source, *, item: str | None = None) -> list[Difference]:
    """The tensors that `b` adds, removes or changes: an empty list if it equals `a`."""
    with open_source(a, item) as before, open_source(b, item) as after:
        return _native.diff(before, after)
