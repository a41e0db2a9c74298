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
from .calls import hushed, immortal, interruptions
from .errors import Error, failure

# Gives every rank what each has passed, back to back. Dropping it hangs up.
Allgather = Callable[[bytes], bytes]

# An exchange opens with a frame of one size: the call, whether it is Python's own, the length, and
# the first bytes. Transports abort on unequal sizes, which ranks in different calls would give.
_ROOM = 224
_FRAME = struct.Struct(f"<23s?Q{_ROOM}s")
_REASON_SIZE = 1000

_this_thread = threading.local()


def on_saving_thread() -> bool:
    """Whether this is the thread of a background save, inside an exchange."""
    return getattr(_this_thread, "saving", False)


class _Channel:
    def __init__(self, connect: Callable[[], Allgather], background: bool = False) -> None:
        self._connect, self.background = connect, background
        self._allgather: Allgather | None = None
        self._lost = ""
        self.call = ""
        self.failure: tuple[str, str] | None = None  # Of an exchange in this call.

    @property
    def connected(self) -> bool:
        return self._allgather is not None

    def connect(self) -> None:
        self._transmit(None)

    def exchange(self, mine: bytes, ours: bool) -> list[bytes]:
        opening = self._transmit(_FRAME.pack(self.call.encode(), ours, len(mine), mine))
        frames = list(_FRAME.iter_unpack(opening))
        for rank, frame in enumerate(frames):
            if frame[:3] != frames[0][:3]:
                self.failure = "invalid", _out_of_step(rank, frame, frames[0])
                if not all(each[1] for each in frames):  # C takes no further part on some ranks.
                    self._lost = f"the run must be opened anew, since {self.failure[1]}"
                raise failure(*self.failure)
        size = max(len(mine) - _ROOM, 0)
        rest = self._transmit(mine[_ROOM:]) if size else b""
        return [
            frame[3][: len(mine)] + rest[rank * size : (rank + 1) * size]
            for rank, frame in enumerate(frames)
        ]

    def _transmit(self, data: bytes | None) -> bytes:
        if not self._lost:
            try:
                self._allgather = self._allgather or self._connect()
                return b"" if data is None else self._allgather(data)
            except Exception as error:
                # Hanging up tells the ranks that wait for this one rather than for the lost one.
                self._allgather, self._lost = None, f"the other ranks cannot be reached: {error}"
        self.failure = "io", self._lost
        raise failure(*self.failure)


def _out_of_step(rank: int, frame: tuple[bytes, bool], first: tuple[bytes, bool]) -> str:
    call, expected = (each[0].rstrip(b"\0").decode() for each in (frame, first))
    if call == expected:
        return f"rank {rank if frame[1] else 0}: {call} has failed"
    return f"rank {rank} calls {call} and rank 0 {expected}; all must make the same calls"


def _allgather(channel: _Channel, mine: int, into: int, length: int, error: Any) -> int:
    """Unlike other callbacks it goes on after a Ctrl-C, since the other ranks count on it."""
    _this_thread.saving = channel.background
    try:
        gathered = b"".join(channel.exchange(ctypes.string_at(mine, length), ours=False))
        ctypes.memmove(into, gathered, len(gathered))
    except BaseException as cause:
        if error:
            error.contents.status = constants.IO
            error.contents.message = str(cause).encode(errors="replace")[:_REASON_SIZE]
        return constants.IO
    return constants.OK


_ALLGATHER = immortal(structs.AllgatherFn(_allgather))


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
        self._front = _Channel(connect) if connect else None
        self._back = _Channel(connect, background=True) if connect and threads else None
        self._interruptions: list[BaseException] = []
        self._settled = False  # Every rank knows that this call has failed.

    def struct(self) -> structs.Group:
        """A ckpt_group, which is valid for as long as this object is."""
        return structs.Group(
            rank=self.rank,
            ranks=self.ranks,
            allgather=_ALLGATHER,
            context=id(self._front),
            background_context=self._back and id(self._back),
        )

    @contextlib.contextmanager
    def collective(self, call: str, confirm: bool = True) -> Iterator[None]:
        """A block that every rank enters. An exception in it is raised on all of them.

        A failing rank leaves for one last vote, which meets the next agree() of the others, or
        the end of their block if they `confirm`. Ctrl-C waits for a vote too, or cancels C's work.
        """
        if self._front is None:
            yield
            return
        self._front.call, self._front.failure, self._settled = call, None, False
        with interruptions() as self._interruptions, hushed(self.rank != 0):
            try:
                yield
                if confirm:
                    self.agree()
                elif self._front.failure:
                    raise failure(*self._front.failure)
            except BaseException as error:
                if not self._settled and not self._front.failure:
                    with contextlib.suppress(Error):  # This rank's own exception says more.
                        self._vote(self._front, error, False)
                raise

    def agree(self, wish: bool = False) -> bool:
        """Raises if any rank has failed, and else gives rank 0's `wish`.

        It goes right before each collective call of C, which no rank may then miss.
        """
        if self._front is None:
            return wish
        if self._interruptions:
            raise self._interruptions.pop()
        return self._vote(self._front, None, wish)

    def gather(self, mine: bytes) -> list[bytes]:
        """Agrees, and then gives what each rank has passed, which may be of any length."""
        if self._front is None:
            return [mine]
        self.agree()
        lengths = self._front.exchange(len(mine).to_bytes(8, "little"), ours=True)
        sizes = [int.from_bytes(each, "little") for each in lengths]
        padded = self._front.exchange(mine.ljust(max(sizes), b"\0"), ours=True)
        return [theirs[:size] for theirs, size in zip(padded, sizes, strict=True)]

    def connect_background(self) -> None:
        if self._back and not self._back.connected:
            self.agree()
            self._back.connect()

    def _vote(self, channel: _Channel, error: BaseException | None, wish: bool) -> bool:
        votes = channel.exchange(bytes([error is not None, wish]), ours=True)
        failed = [rank for rank, vote in enumerate(votes) if vote[0]]
        self._settled = bool(failed)
        if 0 < len(failed) < self.ranks:
            raise _rebuilt(failed[0], channel.exchange(_described(error), ours=True)[failed[0]])
        return bool(votes[0][1])


def _described(error: BaseException | None) -> bytes:
    if isinstance(error, Error):
        kind = next(each for each in type(error).__mro__ if not issubclass(each, Error))
        facts = error.status, kind.__name__, getattr(error, "errno", 0)
        message = getattr(error, "strerror", None) or str(error)
    else:
        facts = "cancelled", "RuntimeError", 0
        message = f"{type(error).__name__}: {error}".removesuffix(": ")
    text = f"{json.dumps(facts)}\n{message}".encode(errors="replace")
    return text[:_REASON_SIZE].ljust(_REASON_SIZE, b"\0")


def _rebuilt(rank: int, description: bytes) -> Error:
    facts, _, message = description.rstrip(b"\0").decode(errors="replace").partition("\n")
    status, kind, number = json.loads(facts)
    builtin = getattr(builtins, kind, None)
    return failure(status, f"rank {rank}: {message}", os_error=number, builtin=builtin)
