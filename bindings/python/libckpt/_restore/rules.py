"""The keywords of a restore, checked and added to the rules of a file."""

from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex, TypedDict

from .. import _native
from .._native import Path, Rules
from .._native import constants as c
from .._native.errors import invalid, unsupported
from .._native.structs import integer
from .._state.arguments import Patterns, patterns

Renames = Mapping[str, str] | None
Remaps = Mapping[str, Iterable[SupportsIndex]] | None


class Keywords(TypedDict, total=False):
    skip: Patterns
    only: Patterns
    rename: Renames
    resize: Patterns
    strict: bool
    remap: Remaps
    shrink: bool
    cast: bool
    rules: Path | None


def build_rules(given: Keywords) -> Rules:
    for name in given:
        if name not in Keywords.__optional_keys__:
            known = ", ".join(Keywords.__annotations__)
            raise unsupported(f"{name!r} is not a keyword here; those of the rules are {known}")
    file = given.get("rules")
    base = Rules() if file is None else _native.load_rules(file)
    flags = (
        (0 if given.get("strict", True) else c.RESTORE_PARTIAL)
        | (0 if given.get("cast", True) else c.RESTORE_NO_CAST)
        | (c.RESTORE_SHRINK if given.get("shrink") else 0)
    )
    renames = _pairs("rename", given.get("rename"), '{"old": "new"}')
    remaps = _pairs("remap", given.get("remap"), '{"wte.weight": [1, 0, -1]}')
    return base._replace(
        flags=base.flags | flags,
        skip=[*base.skip, *patterns("skip", given.get("skip", ()))],
        only=[*base.only, *_only(given.get("only", ()))],
        rename=[*base.rename, *(text for pair in renames for text in patterns("rename", pair))],
        resize=[*base.resize, *patterns("resize", given.get("resize", ()))],
        remap=[*base.remap, *((pattern, _rows(pattern, rows)) for pattern, rows in remaps)],
    )


def _only(value: Patterns) -> list[str]:
    """A list that happens to be empty must not mean everything, as the default () does."""
    listed = patterns("only", value)
    if not listed and not isinstance(value, tuple):
        raise invalid("only is empty, so nothing would be taken; leave it out to take everything")
    return listed


def _pairs(keyword: str, value: Any, example: str) -> list[tuple[str, Any]]:
    if value is None:
        return []
    if not isinstance(value, Mapping):
        raise unsupported(f"{keyword} must be a dict such as {example}, not {value!r}")
    return list(zip(patterns(keyword, value), value.values(), strict=True))


def _rows(pattern: str, rows: Any) -> list[int]:
    rows = rows.tolist() if hasattr(rows, "tolist") else rows
    # A dict or a set would give its keys, in an order that nobody meant.
    if not isinstance(rows, Iterable) or isinstance(rows, Mapping | set):
        raise unsupported(f'the remap of "{pattern}" must list rows, not be {type(rows).__name__}')
    return [integer(row, f'a row in the remap of "{pattern}"') for row in rows]
