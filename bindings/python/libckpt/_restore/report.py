"""What a restore or a conversion did with each name."""

import dataclasses
from collections.abc import Callable

from .. import _native
from .._native import constants as c
from .._native.errors import Error

_NAMES_SHOWN = 3


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Report:
    """What a restore did, as lists of names. It prints as a table by prefix.

    `loaded` were filled, `skipped` were left out on purpose, `missing` are in the target alone and
    `unexpected` in the source alone. Of those loaded, `resized` came from another shape or by a
    remap, and `cast` from another dtype. `unmatched` are the patterns that matched nothing.
    """

    __module__ = "libckpt"

    loaded: list[str]
    skipped: list[str]
    missing: list[str]
    unexpected: list[str]
    resized: list[str]
    cast: list[str]
    unmatched: list[str]
    _table: str

    def __str__(self) -> str:
        return self._table

    def __repr__(self) -> str:
        counts = [f"{len(self.loaded)} loaded"]
        for kind in ("skipped", "missing", "unexpected", "resized", "cast", "unmatched"):
            if names := getattr(self, kind):
                sample = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
                counts.append(f"{len(names)} {kind} ({sample})")
        return f"<Report: {', '.join(counts)}>"


def reported(work: Callable[[_native.Report], None]) -> Report:
    """The report that `work` has C fill. After a mismatch, the error carries it."""
    with _native.Report() as outcomes:
        try:
            work(outcomes)
        except Error as error:
            if outcomes.pointer:
                error.report = _copy(outcomes)
            raise
        return _copy(outcomes)


def _copy(outcomes: _native.Report) -> Report:
    return Report(
        loaded=outcomes.tensors(c.OUTCOME_LOADED).names(),
        skipped=outcomes.tensors(c.OUTCOME_SKIPPED).names(),
        missing=outcomes.tensors(c.OUTCOME_MISSING).names(),
        unexpected=outcomes.tensors(c.OUTCOME_UNEXPECTED).names(),
        resized=outcomes.tensors(c.OUTCOME_RESIZED).names(),
        cast=outcomes.tensors(c.OUTCOME_CAST).names(),
        unmatched=outcomes.unmatched(),
        _table=outcomes.table().rstrip("\n"),
    )
