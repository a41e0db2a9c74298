"""The codec for the layers, optimizers and metrics of Keras 3.

The tree is Keras' state tree, but for what would make a resume fail. The weights lie at the top
by their paths, since freezing a layer moves its own from one of Keras' groups to another. Other
variables go by their order, since their names depend on what built them, and when.

The running values of metrics are not resumed if those are not built yet.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..._native import logger
from ..._native.errors import invalid
from ..modules import is_a, is_module
from .codec import Action, Codec, Needs, Stored, mismatch, nothing
from .tensorflow import check_fit, is_of_keras, values_of

TRAINING = _OPTIMIZERS, _METRICS, _SEEDS = "optimizer_variables", "metrics_variables", "seeds"

# Keras numbers the layers that have no name by how many the process has made.
COUNTER = re.compile(r"_\d+(?![^_/.])")

_Path = tuple[str, ...]
_Pairs = list[tuple[Any, Any]]  # Each variable with the values that it takes.


def is_layer(value: object) -> bool:
    return is_a(value, "keras.layers", "Layer") and not is_module(value)


def _is_optimizer(value: object) -> bool:
    return is_a(value, "keras.optimizers", "Optimizer")


def _require_variables(owner: Any) -> None:
    """Keras makes them at the first batch, which comes after a resume."""
    if is_layer(owner) and not (owner.built or owner.weights or _adapted(owner)):
        raise invalid(f'"{owner.name}" has no weights yet; call its build(), or give it an Input')
    if _is_optimizer(owner) and not owner.built:
        raise invalid(
            f'"{owner.name}" has no state yet; call its build(model.trainable_variables), or give '
            "only the compiled model"
        )


def _by_path(variables: Iterable[Any], flat: bool = False) -> dict[Any, Any]:
    found: dict[str, Any] = {}
    for variable in {id(each): each for each in variables}.values():
        path = variable.name if flat else variable.path
        while path in found:  # Two layers have one name.
            path += "~"
        found[path] = variable
    return found if flat else {tuple(path.split("/")): each for path, each in found.items()}


def _weights(layer: Any) -> dict[_Path, Any]:
    weights = _by_path(layer.weights)
    return {path: weights[path] for path in _in_tree_order(weights)}


def _seeds(layer: Any) -> list[Any]:
    known = set(map(id, (*layer.weights, *layer.metrics_variables)))
    return [each for each in layer.variables if id(each) not in known]


def _optimizers(layer: Any) -> dict[str, Any]:
    """By attribute. A GAN has several, and a compiled model within another has its own."""
    found = {
        id(each): (f"{name}_of_{index}" if index else name, each)
        for index, inner in reversed(list(enumerate(layer._flatten_layers())))
        for name, each in vars(inner).items()
        if _is_optimizer(each)
    }
    return dict(found.values())


def _in_order(variables: Iterable[Any]) -> dict[str, Any]:
    return {name: values_of(each) for name, each in _by_path(variables, flat=True).items()}


def _state_tree(owner: Any) -> dict[str, Any]:
    _require_variables(owner)
    if not is_layer(owner):
        return _in_order(owner.variables)
    if hasattr(owner, "jax_state_sync"):  # During fit(), JAX holds the values.
        owner.jax_state_sync()
    tree: dict[str, Any] = {}
    for path, variable in _weights(owner).items():
        branch = tree
        for key in path[:-1]:
            branch = branch.setdefault(key, {})
        branch[path[-1]] = values_of(variable)
    return tree | {
        _OPTIMIZERS: {name: _in_order(each.variables) for name, each in _optimizers(owner).items()},
        _METRICS: _in_order(owner.metrics_variables),
        _SEEDS: _in_order(_seeds(owner)),
    }


def _facts(owner: Any) -> dict[str, Any]:
    """What a resume needs in order to check the variables' order, and to build the optimizers."""
    if not is_layer(owner):
        return {"class": _class_of(owner)}
    layers, facts = owner._flatten_layers(), {}
    numbers = {id(each): number for number, each in enumerate(_weights(owner).values())}
    for name, optimizer in _optimizers(owner).items():
        inner = getattr(optimizer, "inner_optimizer", optimizer)
        trained = inner._trainable_variables if inner.built else ()
        facts[name] = [_class_of(optimizer), [numbers.get(id(each)) for each in trained]]
    names = {
        id(each): name
        for layer in layers
        for name, each in (vars(layer) | vars(layer).get("_modules", {})).items()  # On torch.
        if is_a(each, "keras.layers", "Layer")
    }
    return {
        "optimizers": facts,
        "attributes": [names[id(each)] for each in layers if id(each) in names],
        "adapted": [_checksum(each) for each in layers if _adapted(each) is not None],
    }


def _class_of(owner: Any) -> str:
    inner = getattr(owner, "inner_optimizer", None)
    return type(owner).__name__ + (f"({_class_of(inner)})" if inner else "")


def _adapted(layer: Any) -> Any:
    """What adapt() has found, where that is in no variable."""
    if hasattr(layer, "get_vocabulary"):
        return layer.get_vocabulary()
    return getattr(layer, "bin_boundaries", None)


def _checksum(layer: Any) -> int:
    return zlib.crc32(json.dumps(list(map(str, _adapted(layer)))).encode())


def _leaves(tree: Mapping[str, Any], path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value


def _uncounted(path: _Path) -> str:
    return COUNTER.sub("", "/".join(path))


def _in_tree_order(paths: Iterable[_Path]) -> list[_Path]:
    first: dict[_Path, int] = {}
    places = {
        path: [first.setdefault(path[:end], len(first)) for end in range(1, len(path) + 1)]
        for path in paths
    }
    return sorted(places, key=places.__getitem__)


def _weight_pairs(live: Mapping[_Path, Any], saved: Mapping[_Path, Any]) -> _Pairs:
    """By their paths, or in order if those differ only in the counters."""
    theirs = list(live if live.keys() == saved.keys() else saved)
    if list(map(_uncounted, live)) != list(map(_uncounted, theirs)):
        stems = set(map(_uncounted, live)) & set(map(_uncounted, saved))
        odd = [each for each in (*live, *saved) if (each in live) != (each in saved)]
        path = min(odd, key=lambda each: _uncounted(each) in stems)
        side = "model" if path in live else "checkpoint"
        raise mismatch(f'"{"/".join(path)}" is only in the {side}; build it as before')
    return _ordered_pairs(live.values(), [saved[path] for path in theirs], "the model")


def _ordered_pairs(variables: Iterable[Any], saved: Iterable[Any], what: str) -> _Pairs:
    ours, theirs = list(_by_path(variables, flat=True).values()), list(saved)
    if len(ours) != len(theirs):
        raise mismatch(
            f"{what} has {len(ours)} variables, and was saved with {len(theirs)}; build, freeze "
            "and compile it as before"
        )
    for variable, values in zip(ours, theirs, strict=True):
        check_fit(variable, values, f'"{variable.path}"')
    return list(zip(ours, theirs, strict=True))


def _check_facts(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> None:
    if ours.get("class") != theirs.get("class", ours.get("class")):
        raise mismatch(f"it is of class {ours.get('class')}, but was saved by {theirs['class']}")
    if ours.get("adapted") != theirs.get("adapted", ours.get("adapted")):
        raise mismatch("a vocabulary or the bins of a layer differ; adapt() it as before")
    now, before = ours.get("attributes", []), theirs.get("attributes", [])
    if now != before and sorted(now) == sorted(before):
        moved = next(name for name, other in zip(now, before, strict=True) if name != other)
        raise mismatch(f'the layer in "{moved}" is now made in another order; make it as before')


def _optimizer_pairs(
    model: Any, weights: list[Any], saved: Mapping[str, Any], facts: Mapping[str, Any]
) -> Iterator[tuple[Any, Any]]:
    """`weights` are in the saved order. A model that is only to predict has no optimizer."""
    for name, optimizer in _optimizers(model).items():
        if name not in saved or name not in facts:
            logger.warning('"%s" of "%s" was not saved, so it starts afresh', name, model.name)
            continue
        kind, numbers = facts[name]
        if kind != _class_of(optimizer):
            raise mismatch(f'"{name}" is of class {_class_of(optimizer)}, but was saved by {kind}')
        if numbers and None not in numbers:
            trained = [weights[number] for number in numbers]
            if not optimizer.built:
                optimizer.build(trained)
            own = getattr(optimizer, "inner_optimizer", optimizer)._trainable_variables
            if list(map(id, own)) != list(map(id, trained)):
                raise mismatch(f'"{name}" trains other variables; freeze and build it as before')
        variables = optimizer.variables
        if not numbers:  # It was saved before its first step, with only its count and its rate.
            if int(optimizer.iterations.numpy()):
                raise mismatch(f'"{name}" was saved before its first step; compile() a new one')
            variables = variables[: len(saved[name])]
        yield from _ordered_pairs(variables, saved[name].values(), f'"{name}"')


def _layer_pairs(layer: Any, parts: dict[str, Any], facts: Mapping[str, Any]) -> _Pairs:
    optimizers, metrics, seeds = (parts.pop(group, {}) for group in TRAINING)
    live, saved = _weights(layer), dict(_leaves(parts))
    pairs = _weight_pairs(live, saved)
    weights = [live[path] for path in saved] if live.keys() == saved.keys() else list(live.values())
    pairs += _optimizer_pairs(layer, weights, optimizers, facts.get("optimizers", {}))
    pairs += _ordered_pairs(_seeds(layer), seeds.values(), "its dropout") if facts else []
    # Those of compile() exist only after the first batch, and fit() resets them at each epoch.
    if len(metrics) == len(layer.metrics_variables):
        pairs += _ordered_pairs(layer.metrics_variables, metrics.values(), "its metrics")
    return pairs


def _update(stored: Stored) -> Action:
    owner, parts, facts = stored.twin, dict(stored.parts), stored.detail or {}
    if is_of_a_module(parts):
        return lambda: owner.load_state_dict(parts)
    _check_facts(_facts(owner), facts)
    if is_layer(owner):
        pairs = _layer_pairs(owner, parts, facts)
    else:
        pairs = _ordered_pairs(owner.variables, parts.values(), "it")

    def assign() -> None:
        for variable, values in pairs:
            variable.assign(np.asarray(values))
        for layer in owner._flatten_layers() if is_layer(owner) else ():
            if is_a(layer, "keras.layers", "Normalization") and layer.built:
                layer.finalize_state()  # It computes with copies of its variables.

    return assign


def is_of_a_module(names: Iterable[str]) -> bool:
    """On torch, 1.0 took a Keras model for any other module."""
    return any("_torch_params." in name for name in names)


CODECS = (
    Codec(
        "keras",
        lambda value: is_of_keras(value) and not is_module(value),
        _state_tree,
        update=_update,
        needs=Needs.TWIN,
        detail=_facts,
        pattern=nothing,
        targets=_require_variables,
    ),
)
