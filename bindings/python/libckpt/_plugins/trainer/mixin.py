"""The overrides that put a run under a Trainer. No other file uses Trainer's private methods."""

import contextlib
import inspect
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers

from ..._native.errors import invalid, unsupported
from ..._restore.restore import restore
from . import weights
from .events import Events
from .options import check_setup, take_keywords
from .training import Training

# Each private method that is overridden or called: its first parameters, and the names it must use.
_RELIED_ON = {
    "_save_checkpoint": (("model", "trial"), {"_get_output_dir", "_push_from_checkpoint"}),
    "_get_output_dir": (("trial",), set()),
    "_push_from_checkpoint": (("checkpoint_folder",), set()),
    "_load_from_checkpoint": (("resume_from_checkpoint",), {"_issue_warnings_after_load"}),
    "_load_best_model": ((), {"best_model_checkpoint"}),
    "_issue_warnings_after_load": (("load_result",), set()),
    "_determine_best_metric": (("metrics", "trial"), {"best_global_step"}),
}

_Host: Any = object  # A type checker cannot know the Trainer that will follow the mixin.


class CheckpointMixin(_Host):  # type: ignore[misc]
    """Makes a Trainer's checkpoints atomic, durable and checksummed. List it as the first base.

    It takes the keywords of Run, such as `keep_best` and `export_best`, besides the Trainer's own.
    `save_total_limit` is `keep_last`, and Trainer's best checkpoint is always kept. Training that
    starts below a checkpoint needs `rewind=True`, which moves the later ones aside. With
    `remote`, checkpoints are uploaded behind the training, and a resume looks there too.
    """

    __module__ = "libckpt.transformers"

    _ckpt_training: Training | None = None
    _ckpt_staging: Path | None = None
    _ckpt_loading: str | None = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if transformers.Trainer in cls.__mro__[: cls.__mro__.index(CheckpointMixin)]:
            raise unsupported(
                f"CheckpointMixin would do nothing in {cls.__name__}; list it before the Trainer, "
                "as in `class MyTrainer(CheckpointMixin, SFTTrainer)`"
            )

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        _check_fit(type(self))
        order = type(self).__mro__
        self._ckpt_keywords = take_keywords(keywords, order[order.index(CheckpointMixin) + 1 :])
        super().__init__(*arguments, **keywords)
        check_setup(self, self._ckpt_keywords)

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any) -> Any:
        """Trains as Trainer does, after verifying the checkpoint that it resumes.

        With `resume_from_checkpoint=True`, that is the newest undamaged one; if the run has no
        checkpoint, training starts afresh. It returns once the uploads have ended.
        """
        trial = arguments[0] if arguments else keywords.get("trial")
        with Training(self._ckpt_keywords, self.args) as training:
            path = training.find_start(resume_from_checkpoint, self.callback_handler.callbacks)
            events = Events(
                training,
                folder=lambda: self._get_output_dir(trial),
                save=lambda: self._save_checkpoint(self.model, trial),
            )
            # At a limit of 1 alone, Trainer also deletes checkpoints when training ends.
            limit = None if training.limit == 1 else training.limit
            with (
                events.installed_in(self.callback_handler),
                _without_warning_of_missing_best(),
                _replaced(self, "_ckpt_training", training),
                _replaced(self.args, "save_total_limit", limit),
            ):
                return super().train(path, *arguments, **keywords)

    def save_model(self, *arguments: Any, **keywords: Any) -> Any:
        """Saves as Trainer does, under the names that the model has without torch.compile."""
        _refuse_url(arguments[0] if arguments else keywords.get("output_dir"))
        with weights.uncompiled(self):
            return super().save_model(*arguments, **keywords)

    def push_to_hub(self, *arguments: Any, **keywords: Any) -> Any:
        """Pushes as Trainer does, without the run's private folder."""
        _hide_from_hub(self)
        return super().push_to_hub(*arguments, **keywords)

    def set_initial_training_values(self, *arguments: Any, **keywords: Any) -> Any:
        """No epoch is left of a finished run. Trainer would go a little further at each launch."""
        epochs, *others = super().set_initial_training_values(*arguments, **keywords)
        training, callbacks = self._ckpt_training, self.callback_handler.callbacks
        is_over = training and training.is_over(callbacks)
        return (0 if is_over else epochs, *others)

    def _save_checkpoint(self, *arguments: Any, **keywords: Any) -> None:
        save = super()._save_checkpoint

        def write(folder: Path) -> None:
            # Trainer's rotation finds only this checkpoint there. With a best step, it would wait
            # at a barrier for a rank that has failed, and point its state into the staging folder.
            with (
                _replaced(self, "_ckpt_staging", folder),
                _replaced(self.state, "best_global_step", None),
                _replaced(self.args, "save_total_limit", training.limit),
            ):
                save(*arguments, **keywords)
            training.complete(self.model, folder, self.state.global_step)

        with contextlib.ExitStack() as stack:
            # Programs also call this by hand, for a last checkpoint after train().
            training = self._ckpt_training or stack.enter_context(
                Training(self._ckpt_keywords, self.args)
            )
            training.save(self.model, self.state, write)
            if self.args.push_to_hub:
                with training.together("a push"):
                    self._push_from_checkpoint(str(training.path_of(self.state.global_step)))

    def _get_output_dir(self, trial: Any) -> Any:
        return str(self._ckpt_staging) if self._ckpt_staging else super()._get_output_dir(trial)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self._ckpt_staging is None:  # An upload outlasts the staging folder, so it waits.
            _hide_from_hub(self)
            super()._push_from_checkpoint(checkpoint_folder)

    def _checkpoint_push_skip_names(self, checkpoint_folder: str) -> Any:
        """sentence-transformers copies all other files into output_dir, which is no checkpoint."""
        return super()._checkpoint_push_skip_names(checkpoint_folder) | {"ckpt.json"}

    def _load_from_checkpoint(self, resume_from_checkpoint: str, *more: Any, **named: Any) -> None:
        path = resume_from_checkpoint
        self._ckpt_load(super()._load_from_checkpoint, path, path, *more, **named)

    def _load_best_model(self) -> None:
        if self._ckpt_training:
            self._ckpt_training.verify_best(self.state)
        best = self.state.best_model_checkpoint
        adapter = getattr(self.model, "active_adapter", None)
        if isinstance(adapter, str) and Path(best, adapter, "adapter_config.json").exists():
            self._load_from_checkpoint(best)  # Trainer would look only at the top of the folder.
        else:
            self._ckpt_load(super()._load_best_model, best)

    def _ckpt_load(self, theirs: Any, checkpoint: str, *arguments: Any, **keywords: Any) -> None:
        is_stock = theirs.__func__ is getattr(transformers.Trainer, theirs.__name__, None)
        with weights.uncompiled(self), _replaced(self, "_ckpt_loading", checkpoint):
            weights.warn_of_another_base(self.model, Path(checkpoint))
            if is_stock and weights.has_unusual_adapters(self.model):
                restore(self.model, checkpoint)
            else:
                weights.check_adapters(self.model, Path(checkpoint))
                theirs(*arguments, **keywords)
            weights.load_outside_adapter(self.model, Path(checkpoint))

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        # save_pretrained renames the tensors of some models, and Trainer goes on without those.
        if self._ckpt_loading and load_result.missing_keys and load_result.unexpected_keys:
            restore(self.model, self._ckpt_loading)
        else:
            super()._issue_warnings_after_load(load_result)


class Trainer(CheckpointMixin, transformers.Trainer):  # type: ignore[misc,unused-ignore]
    """The Trainer of transformers, with CheckpointMixin."""

    __module__ = "libckpt.transformers"


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    earlier = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, earlier)


@contextlib.contextmanager
def _without_warning_of_missing_best() -> Iterator[None]:
    """Trainer looks only at the recorded path. Training warns if the best is really gone."""

    def passes(record: logging.LogRecord) -> bool:
        return "recorded in the resumed state does not exist" not in str(record.msg)

    theirs = logging.getLogger(transformers.Trainer.__module__)
    theirs.addFilter(passes)
    try:
        yield
    finally:
        theirs.removeFilter(passes)


def _check_fit(cls: type) -> None:
    if not issubclass(cls, transformers.Trainer):
        raise unsupported(f"{cls.__name__} has CheckpointMixin, but is no Trainer of transformers")
    for name, (parameters, uses) in _RELIED_ON.items():
        method: Any = getattr(transformers.Trainer, name, None)
        code = getattr(inspect.unwrap(method), "__code__", None)
        found = code.co_varnames[1 : 1 + len(parameters)] if code else None
        if not code or found != parameters or not uses.issubset(code.co_names):
            raise invalid(
                f"libckpt's Trainer does not fit transformers {transformers.__version__}, whose "
                f"Trainer.{name} is not as it expects; upgrade both, or use RetentionCallback"
            )


def _refuse_url(folder: Any) -> None:
    """Trainer would write to a local folder named "s3:". A Path has only one of the slashes."""
    if isinstance(folder, str | os.PathLike) and re.match(r"[^/]{2,}:/", os.fsdecode(folder)):
        raise invalid(
            "save_model() takes a local folder, not a URL; save to a folder, and upload that with "
            "libckpt.convert(folder, url)"
        )


def _hide_from_hub(trainer: Any) -> None:
    """Trainer uploads all of output_dir but checkpoint-*, and the Hub follows its .gitignore."""
    file = Path(trainer.args.output_dir, ".gitignore")
    lines = file.read_bytes().splitlines() if file.exists() else []
    if trainer.is_world_process_zero() and b".ckpt/" not in lines:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as stream:
            stream.write(b"\n.ckpt/\n" if lines else b".ckpt/\n")
