"""Opens another framework's file as a Reader, over a copy of its tensors in memory."""

from ... import _native
from ..._native import Dict, Options, Path, Reader
from ..._stores import Url, place_of
from ..checkpoint import stored_place
from ..downloads import copies_of
from .failures import reading
from .kinds import Source, files_of, recognise


def open_reader(
    path: Path, item: str | None = None, options: Options | None = None
) -> Reader | None:
    """A reader of the tensors at `path`, or None if that is absent or no other framework's.

    `item` picks one of the file's top-level entries.
    """
    given = place_of(path)
    with reading(given):
        source = recognise(stored_place(given))
    if source is None:
        return None
    return Reader.open_memory(_as_safetensors(source, item), options or _native.options(), given)


def _as_safetensors(source: Source, item: str | None) -> bytes:
    """The tensors as a safetensors file. The framework's own copy of them goes when it returns."""
    if isinstance(file := source.path, Url):
        with reading(file):
            needed = files_of(source)
        with copies_of(needed, file.parent) as folder:
            return _as_safetensors(source._replace(path=folder / file.name), item)
    with reading(file):
        views = source.read(file, item)
    with Dict() as tensors:
        for name, view in views.items():
            tensors.add(name, view)
        return tensors.serialize(_native.options(dedupe=True))
