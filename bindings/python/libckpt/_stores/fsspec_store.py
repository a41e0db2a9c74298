"""The store of every scheme that C has none for. fsspec is imported when one is first used."""

import collections
import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import Any

from .._native.errors import Error, invalid
from .._native.stores import Request
from .fsspec_backends import Backend, backend_for
from .fsspec_failures import as_failure

# A verb has its filesystem to itself, since not all are safe for threads. A forked child leaves
# its parent's alone, and keeps them from being freed, which would close the parent's connections.
_idle: dict[tuple[int, type, str], list[Backend]] = collections.defaultdict(list)


def serve(verb: str, request: Request) -> None:
    try:
        kind = _filesystem_class(request.url)
        with _backend(kind, request.url) as backend:
            getattr(backend, verb)(request, backend.fs._strip_protocol(request.url))
    except Error:
        raise
    except Exception as error:
        raise as_failure(request.url, error) from None


def _filesystem_class(url: str) -> Any:
    scheme = url.partition("://")[0]
    if scheme == "hf":  # Its filesystem would pass by the Hub's cache, and HF_HUB_OFFLINE.
        raise invalid(
            f"{url}: a model on the Hub is only a source for restore(), convert(), average(), "
            "diff() and a fallback"
        )
    try:
        fsspec = importlib.import_module("fsspec")
    except ImportError:
        raise invalid(
            f"{url}: libckpt itself serves only s3:// and file://; for {scheme}://, run "
            "`pip install fsspec`"
        ) from None
    try:
        return fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        raise invalid(f"{url}: fsspec's backend for {scheme}:// is absent: {error}") from None
    except ValueError:
        raise invalid(f"{url}: neither libckpt nor fsspec has a store for {scheme}://") from None


@contextlib.contextmanager
def _backend(kind: Any, url: str) -> Iterator[Backend]:
    """One that has failed or been left in a read is not used again."""
    options = kind._get_kwargs_from_urls(url)
    idle = _idle[os.getpid(), kind, repr(options)]
    try:
        backend = idle.pop()
    except IndexError:
        backend = backend_for(kind(skip_instance_cache=True, **options))
    backend.forget()
    try:
        yield backend
    except Error as error:
        if error.status in ("not_found", "mismatch"):
            idle.append(backend)
        raise
    idle.append(backend)
