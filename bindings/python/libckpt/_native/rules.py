"""Restore rules, as Python values and as C takes them."""

import ctypes
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from . import constants, structs
from .calls import call, callback, check
from .errors import Error
from .handles import owning
from .library import lib
from .text import Path, decode, encode, encode_list, encode_optional, encode_path

_RulesPointer = owning(lib.ckpt_restore_rules_free)


class Matches(NamedTuple):
    origins: dict[str, str]  # The stored name of each target that has one.
    missing: list[str]
    unexpected: list[str]  # As renamed.


@callback(structs.MatchFn)
def _collect_match(matches: Matches, outcome: int, name: bytes, stored: bytes) -> None:
    if outcome == constants.OUTCOME_LOADED:
        matches.origins[decode(name)] = decode(stored)
    elif outcome == constants.OUTCOME_MISSING:
        matches.missing.append(decode(name))
    elif outcome == constants.OUTCOME_UNEXPECTED:
        matches.unexpected.append(decode(name))


@callback(structs.MatchFn)
def _collect_name(names: dict[str, str], _outcome: int, name: bytes, stored: bytes) -> None:
    if stored:
        names[decode(stored)] = decode(name)


class Rules(NamedTuple):
    flags: int = 0
    skip: Sequence[str] = ()
    only: Sequence[str] = ()
    rename: Sequence[str] = ()  # Old and new names, alternating.
    resize: Sequence[str] = ()
    remap: Sequence[tuple[str, Sequence[int]]] = ()
    base_prefix: str | None = None

    def struct(self) -> structs.RestoreRules:
        chain = None
        for pattern, rows in reversed(self.remap):
            numbers = (ctypes.c_int64 * len(rows))(*rows)
            remap = structs.Remap(
                pattern=encode(pattern), count=len(rows), rows=numbers, next=chain
            )
            chain = ctypes.pointer(remap)
        return structs.RestoreRules(
            flags=self.flags,
            skip=encode_list(self.skip),
            only=encode_list(self.only),
            rename=encode_list(self.rename),
            resize=encode_list(self.resize),
            remap=chain,
            base_prefix=encode_optional(self.base_prefix),
        )

    def match(self, stored: Iterable[str], targets: Iterable[str]) -> Matches:
        """Matches nothing if two names collide, which the restore itself goes on to report."""
        matches, names = Matches({}, [], []), (encode_list([*stored]), encode_list([*targets]))
        try:
            function = lib.ckpt_restore_rules_match
            call("matching", function, self.struct(), *names, _collect_match, matches)
        except Error as error:
            if error.status != "mismatch":
                raise
        return matches

    def renamed(self, stored: Iterable[str]) -> dict[str, str]:
        """The new name of each of `stored`, by `rename` alone."""
        names: dict[str, str] = {}
        rules = Rules(skip=["*"], rename=self.rename)  # Skipped names may collide.
        function, listed = lib.ckpt_restore_rules_match, encode_list([*stored])
        call("matching", function, rules.struct(), listed, None, _collect_name, names)
        return names


def load_rules(path: Path) -> Rules:
    pointer = _RulesPointer()
    check(lib.ckpt_restore_rules_load, encode_path(path), pointer)
    loaded = structs.RestoreRules.from_address(pointer.value or 0)
    remaps, link = [], loaded.remap
    while link:
        remap = link.contents
        remaps.append((decode(remap.pattern), remap.rows[: remap.count]))
        link = remap.next
    return Rules(
        flags=loaded.flags,
        skip=_texts(loaded.skip),
        only=_texts(loaded.only),
        rename=_texts(loaded.rename),
        resize=_texts(loaded.resize),
        remap=remaps,
        base_prefix=decode(loaded.base_prefix) if loaded.base_prefix else None,
    )


def _texts(terminated: Any) -> list[str]:
    texts = itertools.takewhile(lambda text: text is not None, terminated or ())
    return list(map(decode, texts))
