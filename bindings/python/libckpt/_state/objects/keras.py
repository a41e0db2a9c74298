"""The codecs for the layers and optimizers of Keras 3, and for TensorFlow's variables."""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..._native.errors import invalid
from ..modules import is_a, is_module
from .codec import Action, Codec, Needs, Stored, instance_of, mismatch, nothing, value_codec

# Two groups of Keras' state tree. The weights lie beside them by their paths, in no group, since
# freezing a layer would move its own from one to the other.
OPTIMIZER, METRICS = "optimizer_variables", "metrics_variables"

# Keras numbers the layers that have no name by how many the process has made.
_COUNTER = re.compile(r"_\d+(?![^_/])")

_Path = tuple[str, ...]


def is_layer(value: object) -> bool:
    return is_a(value, "keras.layers", "Layer") and not is_module(value)


def is_variable(value: object) -> bool:
    return is_a(value, "keras", "Variable") or is_a(value, "tensorflow", "Variable")


def _is_keras(value: object) -> bool:
    others = ("keras.optimizers", "Optimizer"), ("keras.metrics", "Metric")
    return is_layer(value) or any(is_a(value, *each) for each in others)


def _values(variable: Any) -> Any:
    """Read-only, which tells a background save that nothing will change them."""
    values = np.asarray(variable.numpy()).view()
    values.flags.writeable = False
    return values


def _by_path(variables: Iterable[Any]) -> dict[_Path, Any]:
    found: dict[_Path, Any] = {}
    for variable in {id(each): each for each in variables}.values():
        path = variable.path
        while tuple(path.split("/")) in found:  # Two layers have one name.
            path += "~"
        found[tuple(path.split("/"))] = variable
    return found


def _require_variables(owner: Any) -> None:
    """Keras makes them at the first batch, which comes after a resume."""
    if is_layer(owner) and not owner.built:
        raise invalid(f'"{owner.name}" has no weights yet; call its build(), or give it an Input')
    if is_a(owner, "keras.optimizers", "Optimizer") and not owner.built:
        raise invalid(
            f'"{owner.name}" has no state yet; call its build(model.trainable_variables), or give '
            "only the compiled model"
        )


def _groups(owner: Any) -> dict[str | None, dict[_Path, Any]]:
    if not is_layer(owner):
        return {None: _by_path(owner.variables)}
    _require_variables(owner)
    if hasattr(owner, "jax_state_sync"):  # During fit(), JAX holds the values.
        owner.jax_state_sync()
    optimizer, metrics = getattr(owner, "optimizer", None), _by_path(owner.metrics_variables)
    of_metrics = set(map(id, metrics.values()))
    return {
        None: _by_path(each for each in owner.variables if id(each) not in of_metrics),
        OPTIMIZER: _by_path(getattr(optimizer, "variables", ())),
        METRICS: metrics,
    }


def _state_tree(owner: Any) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for group, variables in _groups(owner).items():
        for path, variable in variables.items():
            branch = tree
            for key in (group, *path[:-1]) if group else path[:-1]:
                branch = branch.setdefault(key, {})
            branch[path[-1]] = _values(variable)
    return tree


def _leaves(tree: Mapping[str, Any], path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value


def _uncounted(path: _Path) -> str:
    return _COUNTER.sub("", "/".join(path))


def _in_tree_order(paths: Iterable[_Path]) -> list[_Path]:
    first: dict[_Path, int] = {}
    places = {
        path: [first.setdefault(path[:end], len(first)) for end in range(1, len(path) + 1)]
        for path in paths
    }
    return sorted(places, key=places.__getitem__)


def _pairs(live: Mapping[_Path, Any], saved: Mapping[_Path, Any]) -> list[tuple[Any, Any]]:
    """By their paths, or in order if those differ only in the counters."""
    ours, theirs = _in_tree_order(live), list(saved)
    if live.keys() == saved.keys():
        theirs = ours
    elif list(map(_uncounted, ours)) != list(map(_uncounted, theirs)):
        path = next(each for each in (*ours, *theirs) if (each in live) != (each in saved))
        side = "model" if path in live else "checkpoint"
        raise mismatch(
            f'"{"/".join(path)}" is only in the {side}; build, freeze and compile it as before'
        )
    for own, other in zip(ours, theirs, strict=True):
        _check_fit(live[own], saved[other], f'"{"/".join(own)}"')
    return [(live[own], saved[other]) for own, other in zip(ours, theirs, strict=True)]


def _check_fit(variable: Any, values: Any, name: str) -> None:
    ours, theirs = (
        f"{getattr(each.dtype, 'name', each.dtype)} {list(each.shape)}"
        for each in (variable, values)
    )
    if ours != theirs:
        raise mismatch(f"{name} is {theirs} in the checkpoint and {ours} in the model")


def _update_keras(stored: Stored) -> Action:
    owner, parts = stored.twin, dict(stored.parts)
    if any("_torch_params." in key for key in parts):  # 1.0 took it for any torch module.
        return lambda: owner.load_state_dict(parts)
    saved = {group: dict(_leaves(parts.pop(group, {}))) for group in (OPTIMIZER, METRICS)}
    live = _groups(owner)
    pairs = _pairs(live[None], dict(_leaves(parts)))
    # A model that is only to predict has no optimizer, and one that was not compiled saved none.
    if live.get(OPTIMIZER) and saved[OPTIMIZER]:
        if len(saved[OPTIMIZER]) > len(live[OPTIMIZER]) and not owner.optimizer.built:
            owner.optimizer.build(owner.trainable_variables)
        pairs += _pairs(_by_path(owner.optimizer.variables), saved[OPTIMIZER])
    # Those of compile() exist only after the first batch, and fit() resets them at each epoch.
    metrics = live.get(METRICS, {})
    stems = set(map(_uncounted, metrics))
    known = {path: each for path, each in saved[METRICS].items() if _uncounted(path) in stems}
    pairs += _pairs(metrics, known) if len(known) == len(metrics) else []
    return lambda: [variable.assign(values) for variable, values in pairs]


def _variables_of(module: Any) -> dict[str, Any]:
    found = module._flatten(predicate=is_variable, with_path=True, expand_composites=True)
    return {".".join(map(str, path)): variable for path, variable in found}


def _update_variable(stored: Stored) -> Action:
    _check_fit(stored.twin, stored.parts, "it")
    return lambda: stored.twin.assign(stored.parts)


def _tensorflow() -> Any:
    return importlib.import_module("tensorflow")


CODECS = (
    Codec(
        "keras",
        _is_keras,
        _state_tree,
        update=_update_keras,
        needs=Needs.TWIN,
        pattern=nothing,
        targets=_require_variables,
    ),
    Codec("variable", is_variable, _values, None, _update_variable, Needs.TWIN, pattern=nothing),
    Codec(
        "tf.Module",
        instance_of("tensorflow", "Module"),
        _variables_of,
        update=lambda _: lambda: None,  # Its variables are updated as its parts.
        needs=Needs.TWIN,
    ),
    value_codec(
        "tf.Tensor",
        instance_of("tensorflow", "Tensor"),
        _values,
        lambda values: _tensorflow().constant(values),
    ),
    value_codec(
        "tf.DType",
        instance_of("tensorflow", "DType"),
        lambda dtype: dtype.name,
        lambda name: _tensorflow().as_dtype(name),
    ),
)
