"""Whether every rank has the same weights in a fallback that only Python can open."""

import zlib

from .. import _native
from .._native import Bytes, Dict, Reader, View
from .._native.errors import failure, invalid
from .._stores import Place


class _Checksum:
    """A target that keeps only a checksum of what it is given."""

    value = 0

    def source(self, offset: int, buffer: Bytes) -> None:
        raise invalid("a checksum has no bytes to give")

    def sink(self, offset: int, buffer: Bytes) -> None:
        self.value = zlib.crc32(buffer.data, self.value)


def checksum_of(reader: Reader) -> bytes:
    listing = reader.contents.columns()
    sums = {name: _Checksum() for name in listing.names}
    with Dict() as targets:
        for name, dtype, shape in zip(listing.names, listing.dtypes, listing.shapes, strict=True):
            targets.add(name, View(dtype, shape, None, sums[name], None))
        reader.read(targets)
    values = sorted((name, each.value) for name, each in sums.items())
    return b"%d" % zlib.crc32(ascii(values).encode())


def require_same(group: _native.Group, checksum: bytes, source: Place) -> None:
    checksums = group.gather(checksum)
    for rank, theirs in enumerate(checksums):
        if theirs != checksums[0]:
            raise failure(
                "mismatch",
                f"rank {rank}: its copy of the fallback {source} holds other weights than rank "
                "0's; give every rank the same files",
            )
