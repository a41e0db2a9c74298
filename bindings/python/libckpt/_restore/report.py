"""Collects the Report of a restore or a conversion, whether it succeeds or fails."""

from collections.abc import Callable

from .._native import Report, ReportHandle
from .._native import constants as c
from .._native.errors import Error


def collect_report(work: Callable[[ReportHandle], None]) -> Report:
    """The report that `work` has C fill. After a mismatch, the error carries it."""
    with ReportHandle() as outcomes:
        try:
            work(outcomes)
        except Error as error:
            if outcomes.pointer:
                error.report = _copy(outcomes)
            raise
        return _copy(outcomes)


def _copy(outcomes: ReportHandle) -> Report:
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
