"""Local copies of what is in a store, for readers that need a file."""

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._native.errors import Error
from .._stores import Url


@contextlib.contextmanager
def copies_of(files: Iterable[Url], folder: Url) -> Iterator[Path]:
    """A temporary folder with the `files` of `folder`. Errors name `folder` in its place."""
    with tempfile.TemporaryDirectory(prefix="libckpt-") as scratch:
        for file in files:
            file.download(Path(scratch, file.name))
        try:
            yield Path(scratch)
        except Error as error:
            error.args = tuple(
                each.replace(scratch, str(folder)) if isinstance(each, str) else each
                for each in error.args
            )
            raise


def lasting_copy(file: Url, version: str) -> Path:
    """A copy under the same name, which stays until this process ends."""
    key = hashlib.sha256(os.fsencode(f"{file.parent} {version}")).hexdigest()[:16]
    copy = _lasting_folder(os.getpid()) / key / file.name
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        partial = copy.with_name(uuid.uuid4().hex)
        try:
            file.download(partial)
            partial.replace(copy)
        finally:
            partial.unlink(missing_ok=True)
    return copy


@functools.cache
def _lasting_folder(process: int) -> Path:
    # Unlike atexit, this also runs at the end of a multiprocessing.Process, and not in its parent.
    from multiprocessing.util import Finalize

    folder = tempfile.mkdtemp(prefix="libckpt-")
    Finalize(None, shutil.rmtree, (folder, True), exitpriority=-1)
    return Path(folder)
