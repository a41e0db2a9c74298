"""What the backends of fsspec raise, as the failures that store.h asks for."""

import errno
import re
from collections.abc import Iterator

from .._native.errors import Error, failure

_PASSING_ERRNOS = (errno.EAGAIN, errno.EBUSY, errno.EHOSTUNREACH, errno.ENETUNREACH)
# By name, since the backends' clients share no base: Python's, aiohttp's, botocore's and Azure's.
_PASSING_CLASSES = {
    "ConnectionError",
    "TimeoutError",
    "ClientConnectionError",
    "ClientPayloadError",
    "HTTPClientError",
    "ServiceRequestError",
    "ServiceResponseError",
}
_PASSING_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_REFUSING_STATUSES = (401, 403)


def _causes(error: BaseException) -> Iterator[BaseException]:
    cause: BaseException | None = error
    for _ in range(10):  # A chain may be a ring.
        if cause is not None:
            yield cause
            cause = cause.__cause__


def http_status(error: BaseException) -> int | None:
    for cause in _causes(error):
        if isinstance(response := getattr(cause, "response", None), dict):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode") or None
        for name in ("status", "status_code", "code"):
            if isinstance(status := getattr(cause, name, None), int):
                return status
    return None


def _errno_of(error: BaseException) -> int:
    """By its causes too: some backends raise FileNotFoundError for whatever has gone wrong."""
    causes, status = list(_causes(error)), http_status(error)
    classes = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    if status in _REFUSING_STATUSES or "PermissionError" in classes:
        return errno.EACCES
    if any("SSL" in name for name in classes):
        return errno.EIO
    passing = any(getattr(cause, "errno", None) in _PASSING_ERRNOS for cause in causes)
    if passing or status in _PASSING_STATUSES or classes & _PASSING_CLASSES:
        return errno.EAGAIN
    if isinstance(error, FileNotFoundError | NotADirectoryError) and status in (None, 404):
        return errno.ENOENT
    return errno.ENOSPC if getattr(error, "errno", None) == errno.ENOSPC else errno.EIO


def is_absence(error: BaseException) -> bool:
    return not isinstance(error, Error) and _errno_of(error) == errno.ENOENT


def as_failure(url: str, error: Exception) -> Error:
    """Never "not_found", which the verbs decide for themselves."""
    number = _errno_of(error)
    reason = re.sub(r"\?\S*=\S*", "?...", str(error))  # A signed URL is a secret.
    return failure(
        "no_space" if number == errno.ENOSPC else "io",
        f"{url}: {type(error).__name__}: {reason}".removesuffix(": "),
        os_error=errno.EIO if number == errno.ENOENT else number,
    )
