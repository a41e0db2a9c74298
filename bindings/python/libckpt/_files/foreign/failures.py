"""What goes wrong in another framework's reader, as libckpt's errors."""

import contextlib
import errno
import importlib
from collections.abc import Iterator
from typing import Any

from ..._native.errors import Error, failure
from ..._stores import Place


@contextlib.contextmanager
def reading(path: Place) -> Iterator[None]:
    """Nothing here is "not_found": the source exists, so a fallback must not skip it."""
    try:
        yield
    except Error:
        raise
    except MemoryError as error:
        raise failure("no_memory", f"{path}: out of memory") from error
    except Exception as error:  # Given bad bytes, these readers raise every class there is.
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.EINVAL):
            raise failure("io", f"{path}: {error.strerror}", os_error=error.errno or 0) from error
        raise failure("damaged", f"{path}: cannot be read: {str(error) or repr(error)}") from error


def import_framework(package: str, path: Place) -> Any:
    """Imports the `package` that it takes to read `path`."""
    try:
        return importlib.import_module(package)
    except Exception as error:  # A broken installation must not look like a damaged file.
        raise missing_package_error(package, path, f"which cannot be imported ({error})") from error


def missing_package_error(package: str, path: Place, reason: str) -> Error:
    message = f"{path}: reading it needs {package}, {reason}; run `pip install -U {package}`"
    return failure("wrong_format", message, builtin=ImportError)


def unsafe_file_error(path: Place, what: str, writer: str) -> Error:
    return failure(
        "wrong_format",
        f"{path}: holds {what}, and loading that could run code; if you trust the file, "
        f"load it with {writer} yourself and save its tensors alone",
    )
