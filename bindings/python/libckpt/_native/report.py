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
    `unfilled` are the buffers that a module's state_dict() leaves out, so that no file has them.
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
    unfilled: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        unfilled = [f"no file fills the buffers {_sample(self.unfilled)}"] if self.unfilled else []
        return "\n".join([self._table, *map(escaped, unfilled)])

    def __repr__(self) -> str:
        counts = [f"{len(self.loaded)} loaded"]
        for kind in (
            "skipped",
            "missing",
            "unexpected",
            "resized",
            "cast",
            "unmatched",
            "unfilled",
        ):
            if names := getattr(self, kind):
                counts.append(f"{len(names)} {kind} ({_sample(names)})")
        return escaped(f"<Report: {', '.join(counts)}>")


def _sample(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
