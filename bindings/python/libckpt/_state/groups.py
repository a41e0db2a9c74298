"""Finds the ranks of a run in torch.distributed or mpi4py, and opens channels between them."""

from __future__ import annotations

import contextlib
import datetime
import functools
import sys
import threading
import weakref
from typing import Any

from .._native import Group, logger
from .._native.errors import invalid, unsupported
from .modules import is_a

_WARN_AFTER_SECONDS = 30
_CONNECTING_ADVICE = (
    "libckpt connects the ranks with gloo, also beside NCCL: if all of them have made this call, "
    "set GLOO_SOCKET_IFNAME to a network interface on which they reach each other, such as eth0"
)

# How many channels each process group has had, which gives the next one its name on every rank.
_channel_counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def default_group() -> Any:
    """The default process group of torch.distributed, if there is one."""
    dist = sys.modules.get("torch.distributed")
    return dist.group.WORLD if dist and dist.is_available() and dist.is_initialized() else None


def group_of(choice: Any) -> Group:
    """The group that Run(group=choice) stands for right now. Nothing is sent."""
    source = default_group() if choice is None else choice
    if source is None or source is False:
        return Group()
    if is_a(source, "torch.distributed", "ProcessGroup"):
        rank, ranks, threads = source.rank(), source.size(), True
        connect: Any = functools.partial(_Gloo, source)
    elif is_a(source, "mpi4py.MPI", "Intracomm"):
        if not source:
            raise invalid("group is a null communicator; only its members can open the run with it")
        mpi = sys.modules["mpi4py.MPI"]
        rank, ranks = source.Get_rank(), source.Get_size()
        threads = mpi.Query_thread() == mpi.THREAD_MULTIPLE
        connect = functools.partial(_Mpi, source)
    else:
        raise unsupported(
            f"group is {source!r}; give a torch.distributed ProcessGroup or an mpi4py communicator "
            "that this process belongs to, or False to save alone"
        )
    return Group(rank, ranks, connect, threads) if ranks > 1 else Group()


class _Gloo:
    """A gloo group beside the user's, whatever backend that has.

    new_group() would need the processes outside the group to call it too, and
    destroy_process_group() would shut the result down under a background save.
    """

    def __init__(self, group: Any) -> None:
        self._torch, dist = sys.modules["torch"], sys.modules["torch.distributed"]
        self._dist, self._group = dist, group
        _channel_counts[group] = number = _channel_counts.get(group, 0) + 1
        try:
            shared = dist.distributed_c10d._get_process_group_store(group)
        except KeyError:
            raise invalid("the process group has been destroyed") from None
        store = dist.PrefixStore(f"libckpt/{number}", shared)
        timer = threading.Timer(_WARN_AFTER_SECONDS, _warn_of_wait, [group.rank()])
        timer.start()
        try:
            self._gloo = dist.ProcessGroupGloo(store, group.rank(), group.size(), self._timeout())
        except RuntimeError as error:
            raise RuntimeError(f"{error}; {_CONNECTING_ADVICE}") from error
        finally:
            timer.cancel()

    def _timeout(self) -> datetime.timedelta:
        """That of the user's group as it is now, since jobs shorten it once they have started."""
        timeouts: list[datetime.timedelta] = []
        for device in self._group._device_types:
            with contextlib.suppress(AttributeError, RuntimeError):  # MPI's backend has none.
                timeouts.append(self._group._get_backend(device).options._timeout)
        return max(timeouts or [self._dist.default_pg_timeout])

    def __call__(self, mine: bytes) -> bytes:
        options = self._dist.distributed_c10d.AllgatherOptions()
        options.timeout = self._timeout()
        gathered = bytearray(len(mine) * self._gloo.size())
        source, target = (
            self._torch.frombuffer(each, dtype=self._torch.uint8)
            for each in (bytearray(mine), gathered)
        )
        # Kept, so that gloo's thread does not free the tensors: at exit it cannot get the GIL.
        self._work = self._gloo.allgather([list(target.split(len(mine)))], [source], options)
        self._work.wait()
        return bytes(gathered)


def _warn_of_wait(rank: int) -> None:
    logger.warning(
        "rank %d is waiting for the others to make the same call; "
        "a process that saves or resumes alone needs Run(group=False)",
        rank,
    )


class _Mpi:
    """A duplicate of the user's communicator, so that their messages and ours never mix."""

    def __init__(self, communicator: Any) -> None:
        self._finalized = sys.modules["mpi4py.MPI"].Is_finalized
        self._communicator = communicator.Dup()
        weakref.finalize(self, _free, self._communicator, self._finalized).atexit = False

    def __call__(self, mine: bytes) -> bytes:
        if self._finalized():
            raise invalid("MPI has been finalized; close the run first")
        gathered = bytearray(len(mine) * self._communicator.Get_size())
        self._communicator.Allgather(mine, gathered)
        return bytes(gathered)


def _free(communicator: Any, finalized: Any) -> None:
    if not finalized():
        communicator.Free()
