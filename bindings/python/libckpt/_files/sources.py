"""Opens whatever names some weights: a path, a Checkpoint or "hf://org/name"."""

import os
from collections.abc import Iterable
from typing import Any

from .. import _native
from .._native import Path, Reader
from .._native.errors import failure, unsupported
from . import hub
from .checkpoint import Checkpoint
from .tensorflow import open_reader

Source = Path | Checkpoint


def download_if_needed(source: Source, *, side_files: bool = False) -> Source:
    """`source`, or the folder that it is downloaded to; with `side_files`, its config as well."""
    if isinstance(source, str | os.PathLike) and hub.is_address(text := os.fsdecode(source)):
        return hub.download(text, side_files=side_files)
    return source


def open_source(source: Source, item: str | None, *, side_files: bool = False) -> Reader:
    source = download_if_needed(source, side_files=side_files)
    # With its other files, a source need not have a main model: a pipeline has none.
    native_item = "/" if item is None and side_files else item
    if isinstance(source, Checkpoint):
        # Another tool's checkpoint has no item if its weights are TensorFlow's.
        itemless = source.layout != "libckpt" and not source.items and not source._info.problem
        return (open_reader(source.path, item) if itemless else None) or source._open_item(
            native_item
        )
    path, options = os.fsdecode(_native.encode_path(source)), _native.options()
    try:
        return open_reader(path, item, options) or Reader.open_item(path, native_item, options)
    except FileNotFoundError as error:
        if hint := hub.hint(path):
            raise failure("not_found", f"{error.strerror}{hint}") from None
        raise


def source_list(sources: Any) -> list[Source]:
    """The sources as a list. A single source is accepted too."""
    single = isinstance(sources, str | bytes) or not isinstance(sources, Iterable)
    listed: list[Any] = [sources] if single else list(sources)
    for source in listed:
        if not isinstance(source, str | bytes | os.PathLike | Checkpoint):
            raise unsupported(f"a source is a path or a Checkpoint, not {source!r}")
    return listed
