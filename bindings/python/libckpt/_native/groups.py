"""The ranks that share a run: their exchanges, and how an exception on one reaches all."""

import builtins
import contextlib
import ctypes
import json
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any

from . import constants, structs
from .calls import interruptions, never_freed, quiet_if
from .errors import Error, failure

# Gives every rank what each has passed, back to back. Dropping it closes the connection.
Allgather = Callable[[bytes], bytes]

# An exchange opens with a frame of one size: the call, whether it is Python's own, the length, and
# the first bytes. Transports abort on unequal sizes, which ranks in different calls would give.
_INLINE_SIZE = 224
_FRAME = struct.Struct(f"<23s?Q{_INLINE_SIZE}s")
_REASON_SIZE = 1000

_this_thread = threading.local()


def on_saving_thread() -> bool:
    """Whether this may be the thread of a background save, inside one of its callbacks."""
    # A collection can start before a callback's first line. Python calls C's threads dummies.
    return getattr(_this_thread, "saving", False) or threading.current_thread().name.startswith(
        "Dummy-"
    )


class _Channel:
    def __init__(self, connect: Callable[[], Allgather], background: bool = False) -> None:
        self._connect, self.background = connect, background
        self._allgather: Allgather | None = None
        self._broken = ""
        self.call = ""
        self.failure: tuple[str, str] | None = None  # Of an exchange in this call.

    @property
    def connected(self) -> bool:
        return self._allgather is not None

    def connect(self) -> None:
        self._transmit(None)

    def exchange(self, mine: bytes, from_python: bool) -> list[bytes]:
        opening = self._transmit(_FRAME.pack(self.call.encode(), from_python, len(mine), mine))
        frames = list(_FRAME.iter_unpack(opening))
        for rank, frame in enumerate(frames):
            if frame[:3] != frames[0][:3]:
                self.failure = "invalid", _mismatch_message(rank, frame, frames[0])
                if not all(each[1] for each in frames):  # C takes no further part on some ranks.
                    self._broken = f"the run must be opened anew, since {self.failure[1]}"
                raise failure(*self.failure)
        size = max(len(mine) - _INLINE_SIZE, 0)
        rest = self._transmit(mine[_INLINE_SIZE:]) if size else b""
        return [
            frame[3][: len(mine)] + rest[rank * size : (rank + 1) * size]
            for rank, frame in enumerate(frames)
        ]

    def _transmit(self, data: bytes | None) -> bytes:
        if not self._broken:
            try:
                self._allgather = self._allgather or self._connect()
                return b"" if data is None else self._allgather(data)
            except Exception as error:
                # Disconnecting also wakes the ranks that wait for this one, not for the lost one.
                self._allgather, self._broken = None, f"the other ranks cannot be reached: {error}"
        self.failure = "io", self._broken
        raise failure(*self.failure)


def _mismatch_message(rank: int, frame: tuple[bytes, bool], first: tuple[bytes, bool]) -> str:
    call, expected = (each[0].rstrip(b"\0").decode() for each in (frame, first))
    if call == expected:
        return f"rank {rank if frame[1] else 0}: {call} has failed"
    return f"rank {rank} calls {call} and rank 0 {expected}; all must make the same calls"


def _allgather(channel: _Channel, mine: int, into: int, length: int, error: Any) -> int:
    """Unlike other callbacks it goes on after a Ctrl-C, since the other ranks count on it."""
    _this_thread.saving = channel.background
    try:
        gathered = b"".join(channel.exchange(ctypes.string_at(mine, length), from_python=False))
        ctypes.memmove(into, gathered, len(gathered))
    except BaseException as cause:
        if error:
            error.contents.status = constants.IO
            error.contents.message = str(cause).encode(errors="replace")[:_REASON_SIZE]
        return constants.IO
    return constants.OK


_ALLGATHER = never_freed(structs.AllgatherFn(_allgather))


class Group:
    """`connect` is collective, and makes a new channel. It is not called before one is needed."""

    def __init__(
        self,
        rank: int = 0,
        ranks: int = 1,
        connect: Callable[[], Allgather] | None = None,
        threads: bool = False,
    ) -> None:
        self.rank, self.ranks = rank, ranks
        self._foreground = _Channel(connect) if connect else None
        self._background = _Channel(connect, background=True) if connect and threads else None
        self._interruptions: list[BaseException] = []
        self._failure_shared = False  # Every rank knows that this call has failed.

    def struct(self) -> structs.Group:
        """A ckpt_group, which is valid for as long as this object is."""
        return structs.Group(
            rank=self.rank,
            ranks=self.ranks,
            allgather=_ALLGATHER,
            context=id(self._foreground),
            background_context=self._background and id(self._background),
        )

    @contextlib.contextmanager
    def collective(self, call: str, confirm: bool = True) -> Iterator[None]:
        """A block that every rank enters. An exception in it is raised on all of them.

        A rank that fails casts one last vote. The others receive it in their next agree(), or at
        the end of their block if `confirm` is set. Ctrl-C is raised at a vote, or cancels C's work.
        """
        if self._foreground is None:
            yield
            return
        self._foreground.call, self._foreground.failure, self._failure_shared = call, None, False
        with interruptions() as self._interruptions, quiet_if(self.rank != 0):
            try:
                yield
                if confirm:
                    self.agree()
                elif self._foreground.failure:
                    raise failure(*self._foreground.failure)
            except BaseException as error:
                if not self._failure_shared and not self._foreground.failure:
                    with contextlib.suppress(Error):  # This rank's own exception says more.
                        self._vote(self._foreground, error, False)
                raise

    def agree(self, decision: bool = False) -> bool:
        """Raises if any rank has failed, and otherwise returns rank 0's `decision`.

        Call it right before each collective call of C, so that all ranks make that call or none.
        """
        if self._foreground is None:
            return decision
        if self._interruptions:
            raise self._interruptions.pop()
        return self._vote(self._foreground, None, decision)

    def gather(self, mine: bytes) -> list[bytes]:
        """Calls agree(), and then returns what each rank has passed, which may be of any length."""
        if self._foreground is None:
            return [mine]
        self.agree()
        lengths = self._foreground.exchange(len(mine).to_bytes(8, "little"), from_python=True)
        sizes = [int.from_bytes(each, "little") for each in lengths]
        padded = self._foreground.exchange(mine.ljust(max(sizes), b"\0"), from_python=True)
        return [theirs[:size] for theirs, size in zip(padded, sizes, strict=True)]

    def connect_background(self) -> None:
        if self._background and not self._background.connected:
            self.agree()
            self._background.connect()

    def _vote(self, channel: _Channel, error: BaseException | None, decision: bool) -> bool:
        votes = channel.exchange(bytes([error is not None, decision]), from_python=True)
        failed = [rank for rank, vote in enumerate(votes) if vote[0]]
        self._failure_shared = bool(failed)
        if 0 < len(failed) < self.ranks:
            raise _decode_error(
                failed[0], channel.exchange(_encode_error(error), from_python=True)[failed[0]]
            )
        return bool(votes[0][1])


def _encode_error(error: BaseException | None) -> bytes:
    if isinstance(error, Error):
        kind = next(each for each in type(error).__mro__ if not issubclass(each, Error))
        fields = error.status, kind.__name__, getattr(error, "errno", 0)
        message = getattr(error, "strerror", None) or str(error)
    else:
        fields = "cancelled", "RuntimeError", 0
        message = f"{type(error).__name__}: {error}".removesuffix(": ")
    text = f"{json.dumps(fields)}\n{message}".encode(errors="replace")
    return text[:_REASON_SIZE].ljust(_REASON_SIZE, b"\0")


def _decode_error(rank: int, description: bytes) -> Error:
    fields, _, message = description.rstrip(b"\0").decode(errors="replace").partition("\n")
    status, kind, number = json.loads(fields)
    builtin = getattr(builtins, kind, None)
    return failure(status, f"rank {rank}: {message}", os_error=number, builtin=builtin)
