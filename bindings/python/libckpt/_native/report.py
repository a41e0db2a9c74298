"""What a restore or a conversion did with each name. An Error may carry one."""

import dataclasses

from .escapes import escaped

_NAMES_SHOWN = 3


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Report:
    """What a restore did, as lists of names. It prints as a table by prefix.

    `loaded` were filled, `skipped` were left out on purpose, `missing` are only in the target and
    `unexpected` only in the source. Of those loaded, `resized` came from another shape or by a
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
        return escaped(f"<Report: {', '.join(counts)}>")
