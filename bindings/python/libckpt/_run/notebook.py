"""A run as an HTML table, for notebooks."""

import html
import itertools
import time
from collections.abc import Iterable, Sequence

from .. import _native
from .._native import constants as c

_FIRST_ROWS, _LAST_ROWS, _MOST_METRICS, _MOST_CHARACTERS = 5, 20, 6, 200
_ACTIONS = {
    c.ACTION_KEEP: "",
    c.ACTION_STRIP: "a prune would strip it: ",
    c.ACTION_DROP: "a prune would delete it: ",
}


def message(title: str, text: str) -> str:
    return f"<p><code>{_escape(title)}</code>: {_escape(text)}</p>"


def table(title: str, verdicts: Sequence[_native.Verdict], metric: str | None) -> str:
    """Shows the oldest, the newest and the best, with the run's `metric` in the first column."""
    if not verdicts:
        return message(title, "no checkpoints")
    shown = {
        i: verdict.checkpoint.describe()
        for i, verdict in enumerate(verdicts)
        if i < _FIRST_ROWS or i >= len(verdicts) - _LAST_ROWS or verdict.best
    }
    names = dict.fromkeys(name for info in reversed(shown.values()) for name in info.metrics)
    metrics = sorted(names, key=lambda name: name != metric)[:_MOST_METRICS]
    places = ["where"] if any(info.uploaded for info in shown.values()) else []
    columns, rows = ["step", "saved", "size", *metrics, "why", *places], []
    for before, i in itertools.pairwise([-1, *shown]):
        if i > before + 1:
            rows.append(f'<tr><td colspan="{len(columns)}">{i - before - 1} more</td></tr>')
        cells = _cells(verdicts[i], shown[i], metrics) + [_where(shown[i]) for _ in places]
        rows.append(_row("td", cells, bold=verdicts[i].best))
    more = f"; {len(names) - len(metrics)} more metrics" if len(names) > len(metrics) else ""
    heading = _row("th", columns)
    return (
        f"<table><caption><code>{_escape(title)}</code>{more}</caption>"
        f"<thead>{heading}</thead><tbody>{''.join(rows)}</tbody></table>"
    )


def _cells(
    verdict: _native.Verdict, info: _native.CheckpointInfo, metrics: Sequence[str]
) -> list[str]:
    return [
        f"{info.step} (best)" if verdict.best else str(info.step),
        _date(info.time),
        _size(info.bytes),
        *(f"{info.metrics[name]:.6g}" if name in info.metrics else "" for name in metrics),
        info.problem or _ACTIONS[verdict.action] + verdict.reason,
    ]


def _where(info: _native.CheckpointInfo) -> str:
    return "store" if not info.local else "both" if info.uploaded else "local"


def _row(tag: str, cells: Iterable[str], bold: bool = False) -> str:
    style = ' style="font-weight: bold"' if bold else ""
    return f"<tr{style}>{''.join(f'<{tag}>{_escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _date(seconds: float) -> str:
    """Another tool's checkpoint may have no time, or any number for one."""
    known = 0 < seconds < 2**35
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if known else ""


def _size(count: int) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def _escape(text: str) -> str:
    """A notebook also takes what lies between two dollar signs for TeX, unless a tag parts them."""
    short = text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "..."
    printable = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in short)
    return html.escape(printable).replace("$", "<span>$</span>")
