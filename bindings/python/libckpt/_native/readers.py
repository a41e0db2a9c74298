"""Readers, restores and verification."""

import itertools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import structs
from .calls import call, callback, status_name
from .dicts import Dict, DictPointer
from .errors import unsupported
from .handles import Handle, Pointer, owning
from .library import lib
from .rules import Rules
from .structs import Options
from .tensors import View, dimensions, tensor_struct
from .text import Path, decode, encode_optional, encode_path

ReaderPointer = owning(lib.ckpt_reader_free)
_ReportPointer = owning(lib.ckpt_report_free)


class ReportHandle(Handle):
    """What a restore did with each name. A restore or conversion fills it, even on a mismatch."""

    def __init__(self) -> None:
        super().__init__(_ReportPointer())

    def tensors(self, outcome: int) -> Dict:
        address = lib.ckpt_report_tensors(self.pointer, outcome) if self.pointer else None
        return Dict(Pointer(address, self.pointer)) if address else Dict()

    def unmatched(self) -> list[str]:
        pointer = self.pointer
        patterns = (lib.ckpt_report_unmatched(pointer, index) for index in itertools.count())
        return list(map(decode, itertools.takewhile(lambda text: text is not None, patterns)))

    def table(self) -> str:
        pointer = self.pointer  # Held until ctypes has copied the text.
        return decode(lib.ckpt_report_table(pointer))


class Reader(Handle):
    @classmethod
    def open(cls, path: Path, options: Options) -> "Reader":
        pointer = ReaderPointer()
        call("opening", lib.ckpt_reader_open, encode_path(path), options, pointer)
        return cls(pointer)

    @classmethod
    def open_item(cls, path: Path, item: str | None, options: Options) -> "Reader":
        pointer, where = ReaderPointer(), (encode_path(path), encode_optional(item))
        call("opening", lib.ckpt_reader_open_item, *where, options, pointer)
        return cls(pointer)

    @classmethod
    def open_memory(
        cls, data: bytes | bytearray | memoryview, options: Options, path: Path | None = None
    ) -> "Reader":
        try:
            held = np.frombuffer(memoryview(data), np.uint8)  # A bytearray cannot resize now.
        except (BufferError, TypeError, ValueError):
            raise unsupported(f"expected contiguous bytes, not {type(data).__name__}") from None
        pointer = ReaderPointer(None, held)
        function, name = lib.ckpt_reader_open_memory, None if path is None else encode_path(path)
        call("opening", function, held.ctypes.data, held.size, name, options, pointer)
        return cls(pointer)

    def weights(self, targets: Dict, rules: Rules) -> "Reader | None":
        """The part that a restore into `targets` would read, unless that is all of it."""
        whole = self.pointer
        pointer, function = ReaderPointer(None, whole), lib.ckpt_reader_open_weights
        call("opening", function, whole, targets.pointer, rules.struct(), pointer)
        return Reader(pointer) if pointer else None

    @property
    def contents(self) -> Dict:
        """The tensors without their data. The files stay open while the result is held."""
        pointer = self.pointer
        return Dict(Pointer(lib.ckpt_reader_contents(pointer), pointer))

    def load(self) -> Dict:
        loaded = DictPointer()
        call("loading", lib.ckpt_reader_load, self.pointer, loaded)
        return Dict(loaded)

    def map(self) -> Dict:
        mapped = DictPointer()
        call("loading", lib.ckpt_reader_map, self.pointer, mapped)
        return Dict(mapped)

    def read(self, targets: Dict) -> None:
        call("loading", lib.ckpt_reader_read, self.pointer, targets.pointer)

    def read_slice(
        self, name: str, target: View, start: Sequence[int], step: Sequence[int]
    ) -> None:
        tensor, corner = tensor_struct(name, target), dimensions(start)
        call("loading", lib.ckpt_reader_read_slice, self.pointer, tensor, corner, dimensions(step))

    def restore(self, targets: Dict, rules: Rules, report: ReportHandle) -> None:
        function = lib.ckpt_reader_restore
        call("restoring", function, self.pointer, targets.pointer, rules.struct(), report.pointer)

    def convert(
        self, destination: Path, rules: Rules, options: structs.ExportOptions, report: ReportHandle
    ) -> None:
        function, path = lib.ckpt_reader_convert, encode_path(destination)
        call("converting", function, self.pointer, path, rules.struct(), options, report.pointer)


def check_restore(
    rules: Rules, source: Path, stored: Dict, targets: Dict, options: Options, report: ReportHandle
) -> None:
    """Does all that Reader.restore() would for the tensors listed in `stored`, but fill."""
    dicts, function = (stored.pointer, targets.pointer), lib.ckpt_restore_rules_check
    call("matching", function, rules.struct(), encode_path(source), *dicts, options, report.pointer)


class Finding(NamedTuple):
    status: str
    path: str
    message: str | None
    bytes: int
    checksummed: bool


@callback(structs.FindingFn)
def _collect_finding(findings: list[Finding], pointer: Any) -> None:
    found = pointer.contents
    status, path = status_name(found.status), os.fsdecode(found.path)
    message = decode(found.message) if found.message else None
    findings.append(Finding(status, path, message, found.bytes, bool(found.checksummed)))


def verify(path: Path, options: Options, findings: list[Finding]) -> None:
    """Appends every finding to `findings`, and then raises the first failure."""
    call("verifying", lib.ckpt_verify, encode_path(path), options, _collect_finding, findings)
