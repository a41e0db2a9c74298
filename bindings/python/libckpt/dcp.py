"""A run as the storage of torch.distributed.checkpoint."""

from __future__ import annotations

import copy
import dataclasses
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner, SavePlan, SavePlanner

from ._files.checkpoint import Checkpoint
from ._native.errors import failure, invalid, unsupported
from ._plugins.dcp_reading import FlatCheckpoint
from ._plugins.dcp_writing import state_of
from ._run.run import Run, _IfExists
from ._state import arguments
from ._state.arguments import StepChoice

__all__ = ["StorageReader", "StorageWriter"]


class _Storage:
    """The run and the step say where a checkpoint is, so checkpoint_id is refused."""

    checkpoint: Checkpoint | None = None

    def reset(self, checkpoint_id: Any = None) -> None:
        if checkpoint_id is not None:
            raise invalid(f"{type(self).__name__} has a run and a step; leave out checkpoint_id")

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return False


class StorageWriter(_Storage, storage.StorageWriter):  # type: ignore[misc,unused-ignore]
    """Has `dcp.save()` or `dcp.async_save()` commit checkpoint `step` of `run`, and prune.

    The other arguments are those of Run.save(), whose result becomes `checkpoint`. The ranks of the
    save must be those of the run, which accepts no other collective call until the save has ended.
    """

    def __init__(
        self,
        run: Run,
        step: SupportsIndex,
        metrics: Mapping[str, SupportsFloat] | None = None,
        files: Any = (),
        if_exists: _IfExists = "error",
        *,
        metadata: Mapping[str, str] | None = None,
        rewind: bool = False,
    ) -> None:
        if not isinstance(run, Run):
            raise unsupported(f"StorageWriter needs a libckpt.Run, not {run!r}")
        self._run, self._step, self._metrics = run, copy.copy(step), copy.copy(metrics)
        self._files, self._if_exists, self._rewind = files, if_exists, rewind
        self._metadata = copy.copy(metadata)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self.checkpoint = None
        self._run._refuse_during_async_save("another save")
        if (thread := threading.current_thread()).name.startswith("AsyncCheckpointExecutor"):
            self._run._dcp_thread = thread

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        if len(plans) != self._run.ranks:
            raise invalid(
                f"torch plans this save for {len(plans)} of the run's {self._run.ranks} ranks; "
                "leave use_collectives on, and give Run(group=) the save's process group, or "
                "False for no_dist"
            )
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Any:
        """Also commits: that needs every rank, and torch calls finish() on only one."""
        try:
            self._save(plan, planner)
        finally:
            self._run._dcp_thread = None
        return _done([])

    def _save(self, plan: SavePlan, planner: SavePlanner) -> None:
        run = self._run
        with run._collective("save"):
            state = state_of(plan, planner, run._handle.group)
            if run.ranks > 1 and (own := state.keys() & run._per_rank):
                raise invalid(
                    f'"{min(own)}" is in per_rank, but torch keeps only one value for each key; '
                    "put the rank in the key"
                )
        self.checkpoint = run.save(
            self._step,
            state,
            self._metrics,
            self._files,
            self._if_exists,
            metadata=self._metadata,
            rewind=self._rewind,
        )

    def finish(self, metadata: Metadata, results: list[list[Any]]) -> None:
        """Does nothing, since the checkpoint describes itself."""


class _Found(NamedTuple):
    """What a rank is about to read."""

    step: int
    id: str
    ranks_to_resume: int  # Those of its run, which must all take part; 0 if it is no resume.


class StorageReader(_Storage, storage.StorageReader):  # type: ignore[misc,unused-ignore]
    """Has `dcp.load()` read `source`, a Checkpoint or a `step` of a Run (by default the latest).

    Any number of ranks may read it, and `checkpoint` then is the one that was read.
    """

    def __init__(self, source: Run | Checkpoint, step: StepChoice | None = None) -> None:
        if not isinstance(source, Run | Checkpoint):
            raise unsupported(f"StorageReader needs a libckpt.Run or Checkpoint, not {source!r}")
        if isinstance(source, Checkpoint) and step is not None:
            raise invalid("a step chooses among the checkpoints of a Run; leave it out")
        self._source, self._step = source, "latest" if step is None else step
        arguments.step_choice(self._step)

    def read_metadata(self) -> Metadata:  # With **kwargs, a rank that fails would go on alone.
        source = self._source
        self.checkpoint = source._find_step(self._step) if isinstance(source, Run) else source
        self._flat = FlatCheckpoint(self.checkpoint)
        return self._flat.metadata()

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        """Does nothing, since read_metadata() has opened the checkpoint."""

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        assert self.checkpoint
        run = self._run_to_resume(self.checkpoint)
        found = _Found(self.checkpoint.step, self.checkpoint._info.id, run.ranks if run else 0)
        return dataclasses.replace(plan, storage_data=found)

    def _run_to_resume(self, checkpoint: Checkpoint) -> Run | None:
        """The run, if this load is the start of its training. A resume uploads its backlog."""
        run = self._source
        if not isinstance(run, Run) or run.remote in (None, run.path):
            return None
        if run._background or run._dcp_thread:  # It has saved or resumed already.
            return None
        is_resume = self._step == "latest" and checkpoint.local and checkpoint.layout == "libckpt"
        return run if is_resume else None

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        for rank, plan in enumerate(plans):
            if plan.storage_data[:2] != plans[0].storage_data[:2]:
                raise failure(
                    "mismatch",
                    f"rank {rank} and rank 0 have found different checkpoints, of steps "
                    f"{plan.storage_data[0]} and {plans[0].storage_data[0]}; nothing was loaded",
                )
        resumes = all(plan.storage_data.ranks_to_resume == len(plans) for plan in plans)
        return [dataclasses.replace(plan, storage_data=resumes) for plan in plans]

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Any:
        if plan.storage_data is True:
            assert self.checkpoint and isinstance(self._source, Run)
            self._source.resume({}, self.checkpoint.step)
        with self._flat as flat:
            flat.read(plan.items, planner)
        return _done(None)


def _done(result: object) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(result)
    return future
