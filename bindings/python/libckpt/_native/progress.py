"""A progress bar for a long call, on a terminal, if tqdm is installed."""

import importlib
import sys
import time
from typing import Any

QUIET_SECONDS = 1.0


class Progress:
    def __init__(self, label: str) -> None:
        self._label = label
        self._due = time.monotonic() + QUIET_SECONDS
        self._bar: Any = None

    def update(self, done: int, total: int) -> None:
        if self._bar is not None:
            self._bar.total = total
            self._bar.update(done - self._bar.n)
        elif done < total and time.monotonic() >= self._due:
            self._due = float("inf")
            self._bar = _open_bar(self._label, done, total)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _open_bar(label: str, done: int, total: int) -> Any:
    try:
        if not sys.stderr.isatty():
            return None
        tqdm = importlib.import_module("tqdm").tqdm
    except (AttributeError, ImportError, ValueError):  # No stderr, no tqdm, or a closed stderr.
        return None
    return tqdm(desc=label, initial=done, total=total, unit="B", unit_scale=True, leave=False)
