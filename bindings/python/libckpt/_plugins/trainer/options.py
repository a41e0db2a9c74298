"""The options of a Trainer's run, from the keywords that it was given and from its arguments."""

import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from transformers import TrainingArguments

from ..._native import local_path
from ..._native.errors import invalid
from ..._run.run import Run
from ..._state.arguments import Mode
from ..retention_callback import RetentionCallback
from ..trainer_folders import metric_of, refuse_url_as_output_dir

_KEYWORDS = frozenset(inspect.signature(Run).parameters) | {"rewind"}

_REFUSED = {
    "path": "the run is its output_dir",
    "prefix": "it names its folders checkpoint-N",
    "compress": "neither it nor from_pretrained reads .ckptz",
    "dedupe": "save_pretrained stores tied weights once already",
    "max_shard_size": "save_pretrained chooses the shards",
    "weights": "it knows which of its files are training state",
    "group": "its own processes share the run",
    "per_rank": "it writes the files of each rank itself",
    "verify": "it always verifies what it loads",
}
_SELECTING_RULES = ("keep_last", "keep_best", "also", "keep_every", "keep_hours")


class Ranking(NamedTuple):
    metric: str
    mode: Mode


def take_keywords(keywords: dict[str, Any], bases: Iterable[type]) -> dict[str, Any]:
    """Takes ours out of `keywords`. A base with a `metric` or `mode` of its own still gets it."""
    inits = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
    theirs = {name for init in inits for name in inspect.signature(init).parameters}
    ours = {name: keywords.pop(name) for name in keywords.keys() & _KEYWORDS - theirs}
    if ours.get("also"):
        ours["also"] = list(ours["also"])  # It is read more than once.
    return ours


def check_setup(trainer: Any, keywords: Mapping[str, Any]) -> None:
    """Raises if a new Trainer could not save into a run with these keywords. It writes nothing."""
    refuse_url_as_output_dir(trainer.args)
    splits = ("is_distributed_loading_by_transformers", "is_tp_enabled")
    refused = {
        "FSDP": trainer.args.fsdp or trainer.is_fsdp_enabled,
        "DeepSpeed": trainer.is_deepspeed_enabled,
        "a model that is split over processes": any(getattr(trainer, each, 0) for each in splits),
        "XLA": trainer.args.device.type == "xla",
        "save_on_each_node": trainer.args.save_on_each_node,
    }
    if name := next(filter(refused.get, refused), None):
        raise invalid(
            f"libckpt's Trainer does not work with {name}; use the stock one with RetentionCallback"
        )
    if any(isinstance(each, RetentionCallback) for each in trainer.callback_handler.callbacks):
        raise invalid("this Trainer prunes by itself; give it the rules of the RetentionCallback")
    # As for a trial, since output_dir itself may still be a model folder, which Run refuses.
    folder = local_path(trainer.args.output_dir) / "run-0"
    Run(folder, group=False, **run_options(keywords, trainer.args)).close()


def ranking_of(args: TrainingArguments) -> Ranking | None:
    """How Trainer itself chooses its best model."""
    metric = metric_of(args)
    return Ranking(metric, "max" if args.greater_is_better else "min") if metric else None


def run_options(keywords: Mapping[str, Any], args: TrainingArguments) -> dict[str, Any]:
    """The keywords for Run, with what `args` says of retention and ranking."""
    if name := min(_REFUSED.keys() & keywords.keys(), default=None):
        raise invalid(f"Trainer does not take {name}, since {_REFUSED[name]}; leave it out")
    options = {name: value for name, value in keywords.items() if value is not None}
    options.pop("rewind", None)
    options |= _from_environment()
    limit = args.save_total_limit or 0
    if limit > 0 and options.setdefault("keep_last", limit) != limit:
        raise invalid(
            f"keep_last is {options['keep_last']}, but save_total_limit is {limit}; give only one"
        )
    if theirs := ranking_of(args):
        _default_to(theirs, options)
    elif options.get("mode") and not options.get("metric"):
        raise invalid("mode needs a metric to rank by; give metric or metric_for_best_model")
    return options


def _from_environment() -> dict[str, Any]:
    """Where checkpoints are kept is the launcher's to say. The rest is in Trainer's arguments."""
    options: dict[str, Any] = {}
    if remote := os.environ.get("CKPT_REMOTE"):
        options["remote"] = remote
    if count := os.environ.get("CKPT_KEEP_LOCAL"):
        if not count.isdecimal() or int(count) == 0:
            raise invalid(f'CKPT_KEEP_LOCAL is "{count}"; set it to a whole number from 1 up')
        options["keep_local"] = int(count)
    return options


def _default_to(theirs: Ranking, options: dict[str, Any]) -> None:
    if options.get("metric", theirs.metric) != theirs.metric:
        return
    if options.get("mode") in {"min", "max"} - {theirs.mode}:
        raise invalid(
            f"mode is {options['mode']!r} for {theirs.metric}, but Trainer ranks it the other way; "
            f"set greater_is_better={theirs.mode == 'min'}"
        )
    # TrainingArguments guesses "greater" for all but a loss, even "wer", and leaves no trace of it.
    may_be_guessed = theirs.mode == "max" and not theirs.metric.endswith("loss")
    if options.get("mode") or not may_be_guessed:
        options.update(theirs._asdict())
    elif options.keys() & {"keep_best", "export_best", "metric"}:
        raise invalid(
            f"Trainer may only have guessed that a greater {theirs.metric} is better; confirm it "
            'with mode="max", or set greater_is_better=False'
        )


def keeping_best(options: Mapping[str, Any], theirs: Ranking) -> dict[str, Any]:
    """`options` with a rule that keeps Trainer's best checkpoint, if they could delete it."""
    kept, also = dict(options), list(options.get("also", ()))
    selects = any(kept.get(rule) for rule in _SELECTING_RULES)
    is_main = kept.get("metric") == theirs.metric
    if not selects and (is_main or not kept.get("max_bytes")):
        return kept
    if not selects:
        kept["keep_every"] = 1  # The new rule alone would let all the others go.
    if not kept.get("keep_best") and not also:
        kept.setdefault("unscored", "drop")  # Nobody has asked to wait for scores.
    if is_main:
        kept.setdefault("keep_best", 1)
    elif all(each.get("metric") != theirs.metric for each in also):
        kept["also"] = [*also, {**theirs._asdict(), "keep_best": 1}]
    return kept
