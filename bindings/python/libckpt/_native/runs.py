"""States, runs, jobs, stagings, checkpoints and plans."""

import ctypes
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from . import constants, structs
from .calls import call, callback, cancelling, check, parse_size, status_name
from .dicts import Dict, encode_metadata
from .errors import Error, failure, invalid
from .groups import Group
from .handles import Handle, Pointer, owning
from .library import lib
from .paths import is_url, local_path
from .readers import Reader, ReaderPointer
from .structs import Options, integer
from .text import Path, decode, encode, encode_file_name, encode_list, encode_optional, encode_path

_StatePointer = owning(lib.ckpt_state_free)
_CheckpointPointer = owning(lib.ckpt_checkpoint_free)
_StagingPointer = owning(lib.ckpt_staging_free)
_RunPointer = owning(lib.ckpt_run_free)
_JobPointer = owning(lib.ckpt_job_free)
_PlanPointer = owning(lib.ckpt_plan_free)
_PolicyPointer = owning(lib.ckpt_policy_free)


def default_role(item: str) -> int:
    return int(lib.ckpt_item_default_role(encode(item)))


# From the name and shape of a stored tensor, the start and shape of the block to load.
BlockChooser = Callable[[str, Sequence[int]], tuple[Sequence[int], Sequence[int]]]


@callback(structs.BlockFn)
def _choose_block(choose: BlockChooser, stored: Any, start: Any, shape: Any, _error: Any) -> None:
    tensor = stored.contents
    corner, sizes = choose(decode(tensor.name), tensor.shape[: tensor.rank])
    for axis in range(tensor.rank):
        start[axis], shape[axis] = corner[axis], sizes[axis]


def collective_call(group: Group, label: str, function: Any, *arguments: Any) -> None:
    """Makes a collective call, unless a rank has failed on its way to it."""
    try:
        group.agree()
        call(label, function, *arguments)
    finally:
        del arguments  # A traceback must not keep the handles open.


class State(Handle):
    """What one checkpoint holds. It belongs to the one thread that builds it."""

    def __init__(self) -> None:
        super().__init__(_StatePointer(lib.ckpt_state_new()))
        if not self.pointer:
            raise failure("no_memory", "out of memory")

    def add(self, name: str, item: Dict, flags: int = 0) -> None:
        self.pointer.dependencies.append(item.pointer)
        check(lib.ckpt_state_add, self.pointer, encode(name), item.pointer, flags)

    def choose_blocks(self, item: str, choose: BlockChooser) -> None:
        self.pointer.dependencies.append(choose)
        check(lib.ckpt_state_choose_blocks, self.pointer, encode(item), _choose_block, choose)

    def was_loaded(self, item: str) -> bool:
        return bool(lib.ckpt_state_was_loaded(self.pointer, encode(item)))

    def attach(self, name: Path | None, path: Path | None, flags: int = 0) -> None:
        paths = (
            None if name is None else encode_file_name(name),
            None if path is None else encode_path(path),
        )
        check(lib.ckpt_state_attach, self.pointer, *paths, flags)

    def attach_bytes(self, name: Path, data: bytes, flags: int = 0) -> None:
        check(
            lib.ckpt_state_attach_bytes,
            self.pointer,
            encode_file_name(name),
            data,
            len(data),
            flags,
        )

    def set_metric(self, name: str, value: float) -> None:
        check(lib.ckpt_state_set_metric, self.pointer, encode(name), value)

    def set_metadata(self, metadata: Mapping[str, str] | None) -> None:
        for key, value in encode_metadata(metadata):
            check(lib.ckpt_state_set_metadata, self.pointer, key, value)


def policy(
    *, metric: str | None = None, also: Sequence[tuple[str, int, int]] = (), **rules: float
) -> structs.Policy:
    """A ckpt_policy from its fields. Each of `also` is a metric, its mode and its keep_best."""
    chain = None
    for name, mode, keep_best in reversed(also):
        ranking = structs.Ranking(metric=encode(name), mode=mode, keep_best=keep_best, next=chain)
        chain = ctypes.pointer(ranking)
    return structs.Policy(metric=encode_optional(metric), also=chain, **rules)


def load_policy(path: Path) -> structs.Policy:
    pointer = _PolicyPointer()
    check(lib.ckpt_policy_load, encode_path(path), pointer)
    loaded = structs.Policy.from_address(pointer.value or 0)
    loaded.owner = pointer
    return loaded


def export_options(
    *,
    item: str | None = None,
    dtype: int = 0,
    max_shard_size: int | str | None = None,
    exclude: Sequence[str] = (),
) -> structs.ExportOptions:
    return structs.ExportOptions(
        item=encode_optional(item),
        dtype=dtype,
        max_shard_size=parse_size(max_shard_size),
        exclude=encode_list(exclude),
    )


@dataclass(frozen=True)
class CheckpointInfo:
    condition: str  # The name of a status.
    problem: str | None
    training_problem: str | None
    path: str
    id: str
    step: int
    time: float
    bytes: int
    pinned: bool
    metrics: dict[str, float]
    items: dict[str, int]  # The role of each.
    files: dict[str, int]
    layout: int
    ranks: int
    metadata: dict[str, str]
    uploaded: bool
    local: bool


class Checkpoint(Handle):
    @classmethod
    def open(cls, path: Path, options: Options) -> "Checkpoint":
        pointer = _CheckpointPointer()
        call("opening", lib.ckpt_checkpoint_open, encode_path(path), options, pointer)
        return cls(pointer)

    def describe(self) -> CheckpointInfo:
        pointer = self.pointer
        info = lib.ckpt_checkpoint_describe(pointer).contents
        metrics, items, files = map(range, (info.metric_count, info.item_count, info.file_count))
        return CheckpointInfo(
            condition=status_name(info.condition),
            problem=decode(info.problem) if info.problem else None,
            training_problem=decode(info.training_problem) if info.training_problem else None,
            path=os.fsdecode(info.path),
            id=decode(info.id),
            step=info.step,
            time=info.time,
            bytes=info.bytes,
            pinned=bool(info.pinned),
            metrics={decode(info.metric_names[i]): info.metric_values[i] for i in metrics},
            items={decode(info.item_names[i]): info.item_roles[i] for i in items},
            files={os.fsdecode(info.file_names[i]): info.file_roles[i] for i in files},
            layout=info.layout,
            ranks=info.ranks,
            metadata={
                decode(info.metadata_keys[i]): decode(info.metadata_values[i])
                for i in range(info.metadata_count)
            },
            uploaded=bool(info.uploaded),
            local=bool(info.local),
        )

    def open_item(self, item: str | None) -> Reader:
        reader = ReaderPointer()
        call("opening", lib.ckpt_checkpoint_open_item, self.pointer, encode_optional(item), reader)
        return Reader(reader)

    def verify_file(self, name: Path) -> None:
        call("verifying", lib.ckpt_checkpoint_verify_file, self.pointer, encode_file_name(name))

    def score(self, scores: Mapping[str, float]) -> None:
        names, values = encode_list(list(scores)), (ctypes.c_double * len(scores))(*scores.values())
        call("scoring", lib.ckpt_checkpoint_score_many, self.pointer, names, values, len(scores))

    def pin(self, pinned: bool) -> None:
        call("pinning", lib.ckpt_checkpoint_pin, self.pointer, bool(pinned))

    def export(self, destination: Path, options: structs.ExportOptions) -> None:
        path = encode_path(destination)
        call("exporting", lib.ckpt_checkpoint_export, self.pointer, path, options)


class Staging(Handle):
    """A save in progress. Closing it removes its folder, unless it was committed."""

    def __init__(self, pointer: Pointer, group: Group) -> None:
        super().__init__(pointer)
        self._group = group
        self.path: str = os.fsdecode(lib.ckpt_staging_path(pointer))
        self._attempt = threading.Lock()

    def commit(self, state: State | None) -> None:
        if not self._attempt.acquire(blocking=False):
            raise invalid("a staging gets one attempt to commit")
        commit = lib.ckpt_staging_commit
        collective_call(self._group, "saving", commit, self.pointer, state and state.pointer)


class Verdict(NamedTuple):
    checkpoint: Checkpoint
    action: int
    reason: str
    bytes_freed: int
    best: bool


def verdicts(plan: Pointer) -> list[Verdict]:
    best = lib.ckpt_plan_best(plan)
    listed = (lib.ckpt_plan_at(plan, i).contents for i in range(lib.ckpt_plan_count(plan)))
    return [
        Verdict(
            Checkpoint(Pointer(verdict.checkpoint, plan)),
            verdict.action,
            decode(verdict.reason),
            verdict.bytes_freed,
            best=bool(best) and best.contents.checkpoint == verdict.checkpoint,
        )
        for verdict in listed
    ]


@dataclass(frozen=True)
class Score:
    """One line of a run's history. `time` is in seconds since 1970."""

    __module__ = "libckpt"

    step: int
    metric: str
    value: float
    time: float


@callback(structs.ScoreFn)
def _collect_score(scores: list[Score], pointer: Any) -> None:
    score = pointer.contents
    scores.append(Score(score.step, decode(score.metric), score.value, score.time))


class Job(Handle):
    """A background save. Its entry in `borrowed` is removed once the state has been captured."""

    def __init__(self, borrowed: dict[object, object]) -> None:
        super().__init__(_JobPointer())
        self._borrowed, self.key = borrowed, object()
        self.was_reported = False

    @property
    def was_awaited(self) -> bool:
        return self.key not in self._borrowed

    def is_done(self) -> bool:
        return bool(lib.ckpt_job_is_done(self.pointer))

    def wait_captured(self) -> None:
        if self.pointer:  # A save that did not start borrows nothing.
            lib.ckpt_job_wait_captured(self.pointer)
        self._borrowed.pop(self.key, None)

    def wait(self) -> None:
        self.wait_captured()
        try:
            call("saving", lib.ckpt_job_wait, self.pointer)
        finally:
            self.was_reported = self.is_done()


class Run(Handle):
    """Its collective calls belong inside a `group.collective()` block."""

    def __init__(self, pointer: Pointer, group: Group) -> None:
        super().__init__(pointer)
        # Freeing a run waits for its save, so the pointer's dependencies outlast every read.
        self._borrowed: dict[object, object] = {}
        pointer.dependencies += self._borrowed, group

    @classmethod
    def open(
        cls,
        path: Path | None,
        options: Options,
        policy: structs.Policy | None = None,
        *,
        flags: int = 0,
        prefix: str | None = None,
        export_best: Path | None = None,
        remote: Path | None = None,
        keep_local: int = 0,
        save_every_steps: int = 0,
        save_every_seconds: float = 0,
    ) -> "Run":
        if remote and not is_url(remote):
            local_path(remote)  # It explains a URL that pathlib has mangled.
        settings = structs.RunOptions(
            flags=flags,
            policy=ctypes.pointer(policy) if policy else None,
            io=ctypes.pointer(options),
            save_every_steps=save_every_steps,
            save_every_seconds=save_every_seconds,
            prefix=encode_optional(prefix),
            export_best=None if export_best is None else encode_path(export_best),
            remote=None if remote is None else encode_path(remote),
            keep_local=keep_local,
        )
        pointer = _RunPointer()
        folder = None if path is None else encode_path(path)
        call("opening", lib.ckpt_run_open, folder, settings, pointer)
        return cls(pointer, Group())

    def shared_by(self, group: Group, options: Options) -> "Run":
        """Another handle with the same settings, for one rank of `group`. Nothing is sent."""
        alone, pointer = self.pointer, _RunPointer()
        settings = structs.RunOptions.from_buffer_copy(lib.ckpt_run_describe(alone).contents)
        settings.flags &= ~constants.RUN_FROM_ENV
        if settings.remote == lib.ckpt_run_path(alone):
            settings.remote = None  # The path says it.
        settings.io, settings.group = ctypes.pointer(options), ctypes.pointer(group.struct())
        call("opening", lib.ckpt_run_open, lib.ckpt_run_path(alone), settings, pointer)
        return Run(pointer, group)

    @property
    def group(self) -> Group:
        """Only the pointer holds it, so that closing the run disconnects from the other ranks."""
        return cast(Group, self.pointer.dependencies[-1])

    @property
    def path(self) -> str:
        pointer = self.pointer  # Held until ctypes has copied the text.
        return os.fsdecode(lib.ckpt_run_path(pointer))

    def describe(self) -> dict[str, Any]:
        """The settings and rules in force that are not zero, by the names of their fields."""
        pointer = self.pointer
        settings = lib.ckpt_run_describe(pointer).contents
        rules = settings.policy.contents
        fields = {name: getattr(rules, name) for name, _ in rules._fields_ if name != "also"}
        fields["metric"] = rules.metric and decode(rules.metric)
        fields["prefix"] = None if settings.prefix is None else decode(settings.prefix)
        fields["export_best"] = settings.export_best and os.fsdecode(settings.export_best)
        fields["remote"] = settings.remote and os.fsdecode(settings.remote)
        fields["keep_local"] = settings.keep_local
        fields["incremental"] = bool(settings.flags & constants.RUN_INCREMENTAL)
        fields["save_every_steps"] = settings.save_every_steps
        fields["save_every_seconds"] = settings.save_every_seconds
        return {name: value for name, value in fields.items() if value or value == ""}

    def resume(self, step: int, state: State) -> Checkpoint | None:
        step, found = integer(step, "step"), _CheckpointPointer()
        resume = lib.ckpt_run_resume
        collective_call(self.group, "resuming", resume, self.pointer, step, state.pointer, found)
        return Checkpoint(found) if found else None

    def should_save(self, step: int) -> bool:
        return bool(lib.ckpt_run_should_save(self.pointer, integer(step, "step")))

    def request_save(self) -> None:
        lib.ckpt_run_request_save(self.pointer)

    def save(self, step: int, state: State, flags: int = 0) -> None:
        step = integer(step, "step")
        collective_call(
            self.group, "saving", lib.ckpt_run_save, self.pointer, step, state.pointer, flags
        )

    def start_save(self, step: int, state: State, flags: int, keep_alive: object = None) -> Job:
        """Without a snapshot, `state` and `keep_alive` stay alive until they are captured."""
        step, job = integer(step, "step"), Job(self._borrowed)
        self.group.connect_background()
        if flags & constants.SAVE_NO_COPY:
            self._borrowed[job.key] = state.pointer, keep_alive
        try:
            arguments = step, state.pointer, flags, job.pointer
            collective_call(self.group, "saving", lib.ckpt_run_start_save, self.pointer, *arguments)
        except BaseException:  # After a Ctrl-C the save may be running, with no optimizer hook.
            job.wait_captured()
            raise
        return job

    def wait(self, label: str = "saving") -> None:
        call(label, lib.ckpt_run_wait, self.pointer)

    def stop_uploads(self) -> None:
        """Has closing not wait for them. The next handle that saves goes on with them."""
        try:
            with cancelling():
                self.wait()
        except Error as error:
            if error.status not in ("cancelled", "io"):
                raise

    def push(self) -> int:
        return self._copy("uploading", lib.ckpt_run_push)

    def pull(self) -> int:
        return self._copy("downloading", lib.ckpt_run_pull)

    def _copy(self, label: str, function: Any) -> int:
        copied = ctypes.c_uint64()
        call(label, function, self.pointer, copied)
        return copied.value

    def begin(self, step: int, flags: int = 0) -> Staging:
        step = integer(step, "step")
        with Handle(_StagingPointer(None, self.pointer)) as staging:
            begin = lib.ckpt_run_begin
            collective_call(self.group, "saving", begin, self.pointer, step, flags, staging.pointer)
            return Staging(staging.pointer, self.group)

    def find(self, step: int) -> Checkpoint:
        found = _CheckpointPointer()
        call("searching", lib.ckpt_run_find, self.pointer, integer(step, "step"), found)
        return Checkpoint(found)

    def export(self, step: int, destination: Path, options: structs.ExportOptions) -> None:
        step, path = integer(step, "step"), encode_path(destination)
        call("exporting", lib.ckpt_run_export, self.pointer, step, path, options)

    def history(self) -> list[Score]:
        scores: list[Score] = []
        call("reading", lib.ckpt_run_history, self.pointer, _collect_score, scores)
        return scores

    def plan(self) -> list[Verdict]:
        plan = _PlanPointer()
        call("listing", lib.ckpt_run_list, self.pointer, plan)
        return verdicts(plan)

    def select(self, selection: int, count: int) -> list[Checkpoint]:
        plan, count = _PlanPointer(), integer(count, "count")
        call("listing", lib.ckpt_run_select, self.pointer, selection, count, None, plan)
        return [verdict.checkpoint for verdict in verdicts(plan)]

    def prune(self, overrides: structs.Policy | None = None, flags: int = 0) -> list[Verdict]:
        plan = _PlanPointer()
        call("pruning", lib.ckpt_run_prune, self.pointer, overrides, flags, plan)
        return verdicts(plan)
