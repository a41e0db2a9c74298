"""Keys for s3:// from botocore: of a role, single sign-on, a credential_process and the like."""

import errno
import importlib
import importlib.util
import os
import threading
from typing import Any

from .._native.errors import failure
from .._native.stores import Keys


class _Cache:
    """botocore's credentials, which renew themselves before they expire."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.credentials: Any = None
        self.settings: dict[str, str] | None = None


_cache = _Cache()
# A fork may catch this lock or botocore's own held, and a child must not share its connections.
os.register_at_fork(after_in_child=lambda: _Cache.__init__(_cache))


def are_available() -> bool:
    try:
        return importlib.util.find_spec("botocore") is not None
    except (ImportError, ValueError):
        return False


def give(refused: bool) -> Keys:
    try:
        keys = _frozen_credentials(refused)
    except Exception as error:  # Those of its providers share no other base.
        message = f"botocore cannot get keys for S3: {error}"
        raise failure("io", message, os_error=errno.EACCES) from error
    return Keys(keys.access_key, keys.secret_key, keys.token or "") if keys else Keys("", "", "")


def _frozen_credentials(refused: bool) -> Any:
    settings = {name: os.environ[name] for name in list(os.environ) if name.startswith("AWS_")}
    with _cache.lock:
        if refused or settings != _cache.settings:
            session = importlib.import_module("botocore.session").Session()
            _cache.credentials, _cache.settings = session.get_credentials(), settings
        return _cache.credentials and _cache.credentials.get_frozen_credentials()
