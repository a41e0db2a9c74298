"""The codecs for JAX's keys and pytrees, and for the objects of flax.nnx."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Mapping
from typing import Any

from ..._native.errors import invalid, unsupported
from ..modules import is_a
from . import classes
from .codec import Action, Codec, Needs, Stored, instance_of, mismatch, same, value_codec
from .standard import dtype_named

_SCALARS = (bool, int, float, str)
_STATIC = "libckpt.static"  # Beside a node's children: its auxiliary data, such as their names.


def _jax() -> Any:
    return importlib.import_module("jax")


def _nnx() -> Any:
    return sys.modules["flax.nnx"]


def is_abstract(value: object) -> bool:
    """What eval_shape() gives in place of an array."""
    return is_a(value, "jax", "ShapeDtypeStruct")


def is_of_optax(value: object) -> bool:
    if type(value) is tuple:
        return any(map(is_of_optax, value))
    return type(value).__module__.startswith("optax.")


def placement_of(array: Any) -> Any:
    """What device_put() takes to give another array the same place, or None for the default."""
    if not is_abstract(array):
        return array.sharding if array.committed else None
    mesh: Any = getattr(array.sharding, "mesh", None)
    if not is_a(mesh, "jax.sharding", "AbstractMesh"):
        return array.sharding
    if _jax().sharding.get_abstract_mesh().empty and not mesh.empty:
        raise invalid("its sharding names no devices; load it within the same jax.set_mesh()")
    return None if mesh.empty else array.sharding.spec


def is_key(value: Any) -> bool:
    if not (is_a(value, "jax", "Array") or is_abstract(value)):
        return False
    return bool(_jax().dtypes.issubdtype(value.dtype, _jax().dtypes.prng_key))


def _key_data(key: Any) -> Any:
    jax = _jax()
    if not is_abstract(key):
        return jax.random.key_data(key)
    data = jax.eval_shape(jax.random.key_data, key)
    return jax.ShapeDtypeStruct(data.shape, data.dtype, sharding=key.sharding)


def _key(stored: Stored) -> Any:
    if is_abstract(stored.parts):  # A restore has left it out.
        return stored.twin
    if not is_a(stored.parts, "jax", "Array"):  # The caller has asked for another framework's.
        return stored.parts
    return _jax().random.wrap_key_data(stored.parts, impl=stored.detail)


def _is_weak(value: Any) -> bool:
    return is_a(value, "jax", "Array") and getattr(value, "weak_type", False)


def _weak(stored: Stored) -> Any:
    """An array that began as a Python number does not promote the dtypes that it meets."""
    array = stored.parts
    if not is_a(array, "jax", "Array"):
        return array
    zeros = _jax().numpy.full(array.shape, array.dtype.type(0).item())
    if zeros.dtype != array.dtype:
        return array
    weak = zeros.at[...].set(array)
    return _jax().device_put(weak, array.sharding) if array.committed else weak


def _is_scalar_type(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, type(_jax().numpy.float32))


def _is_node(value: Any) -> bool:
    if "jax" not in sys.modules or value is None:
        return False
    return not _jax().tree_util.all_leaves([value])


def _flatten(node: Any) -> tuple[dict[Any, Any], Any]:
    """Its children by their keys, and the treedef that takes them."""
    pairs, treedef = _jax().tree_util.tree_flatten_with_path(node, lambda each: each is not node)
    keys = [_label(key) for (key,), _ in pairs]
    labels = keys if len(set(keys)) == len(keys) else range(len(keys))
    return dict(zip(labels, (child for _, child in pairs), strict=True)), treedef


def _label(key: Any) -> Any:
    label = next((getattr(key, name) for name in ("name", "key", "idx") if hasattr(key, name)), key)
    return label if type(label) in (str, int) else str(label)


def _is_program(child: Any) -> bool:
    """A function, such as an activation, which comes from the twin as static fields do."""
    is_wrapped = callable(child) and "__wrapped__" in getattr(child, "__dict__", ())  # As by jit.
    is_function = inspect.isroutine(child) or isinstance(child, functools.partial) or is_wrapped
    return is_function and not _is_node(child)


def _is_plain(static: Any) -> bool:
    if type(static) in (list, tuple):
        return all(map(_is_plain, static))
    return static is None or type(static) in _SCALARS


def _children(node: Any) -> dict[Any, Any]:
    every, treedef = _flatten(node)
    children = {key: child for key, child in every.items() if not _is_program(child)}
    if not classes.is_dataclass(node) or not children.keys() <= classes.attributes(node).keys():
        static = treedef.node_data()[1]
        is_stored = static is not None and _is_plain(static) and len(children) == len(every)
        return children | ({_STATIC: static} if is_stored else {})
    return {
        name: each
        for name, each in classes.attributes(node).items()
        if name in children or _is_plain(each)
    }


def _is_tree(value: Any) -> bool:
    """A dataclass that holds nothing of the program needs no twin, and has its own codec."""
    if not _is_node(value):
        return False
    is_dataclass = classes.is_dataclass(value) and classes.has_only_attributes(type(value))
    return not is_dataclass or _children(value).keys() != classes.attributes(value).keys()


def _tree(stored: Stored) -> Any:
    if _STATIC in stored.parts:
        return _with_static(stored.cls, dict(stored.parts))
    children, treedef = _flatten(stored.twin)
    is_dataclass = classes.is_dataclass(stored.twin)
    static = classes.attributes(stored.twin).keys() - children.keys() if is_dataclass else set()
    if unknown := [key for key in stored.parts if key not in children and key not in static]:
        raise mismatch(f'"{unknown[0]}" is only in the checkpoint')
    _check_same_layers(stored.parts.get("params"), children.get("params"))
    tree = treedef.unflatten([stored.parts.get(key, child) for key, child in children.items()])
    for name in static & stored.parts.keys():
        object.__setattr__(tree, name, stored.parts[name])
    return tree


def _with_static(cls: type, parts: dict[Any, Any]) -> Any:
    trees, node = _jax().tree_util, (cls, parts.pop(_STATIC))
    leaves = [trees.tree_structure(0)] * len(parts)
    treedef = trees.PyTreeDef.from_node_data_and_children(trees.default_registry, node, leaves)
    return treedef.unflatten(list(parts.values()))


def _check_same_layers(saved: Any, live: Any, path: str = "params") -> None:
    """flax ignores the parameters of a layer that the model no longer has."""
    if isinstance(saved, Mapping) and isinstance(live, Mapping) and live:
        for key in saved:
            if key not in live:
                raise mismatch(f'"{path}.{key}" is only in the checkpoint')
            _check_same_layers(saved[key], live[key], f"{path}.{key}")


def _is_graph(value: Any) -> bool:
    return is_a(value, "flax.nnx", "Pytree") or is_a(value, "flax.nnx", "Object")


def _graph_state(node: Any) -> Any:
    state = _nnx().state(node)
    if bare := _nnx().filter_state(state, _nnx().Not(_nnx().Variable)):
        try:
            _nnx().update(node, bare)
        except ValueError as error:
            raise unsupported(
                f"nnx could not give it a loaded state ({error}); keep its arrays in nnx.Variables"
            ) from None
    return state.raw_mapping


def _update_graph(stored: Stored) -> Action:
    return lambda: _nnx().update(stored.twin, _nnx().State(stored.parts))


def _update_state(stored: Stored) -> Action:
    return lambda: stored.twin.raw_mapping.update(stored.parts)


def _with_value(stored: Stored) -> Any:
    variable = stored.twin.copy()
    variable.set_raw_value(stored.parts)
    return variable


ARRAYS = (
    Codec("jax.key", is_key, _key_data, _key, detail=lambda key: str(_jax().random.key_impl(key))),
    Codec("jax.weak", _is_weak, same, _weak, optional=True),
)
MAPPINGS = (
    # A State may share its variables with a module, so it gets new ones.
    Codec(
        "nnx.State",
        instance_of("flax.nnx", "State"),
        lambda state: state.raw_mapping,
        lambda stored: type(stored.twin)(stored.parts),
        _update_state,
        Needs.TWIN,
        copies=True,
    ),
)
CODECS = (
    Codec(
        "nnx.Variable",
        instance_of("flax.nnx", "Variable"),
        lambda variable: variable.get_raw_value(),
        _with_value,
        lambda stored: lambda: stored.twin.set_raw_value(stored.parts),
        Needs.TWIN,
        copies=True,
    ),
    Codec("nnx", _is_graph, _graph_state, None, _update_graph, Needs.TWIN, copies=True),
    value_codec(
        "jax.type",
        _is_scalar_type,
        lambda cls: cls.dtype.name,
        lambda name: getattr(_jax().numpy, dtype_named(name).name),
    ),
    Codec("pytree", _is_tree, _children, _tree, needs=Needs.TWIN, copies=True),
)
