"""Keras 3 models and TensorFlow's variables, in a state and as the target of a restore."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import libckpt
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from libckpt import Run


def network(seed, *, head="head", width=2, compiled=True):
    keras.utils.set_random_seed(seed)
    layers = keras.layers.Dense(width, name="encoder"), keras.layers.Dense(1, name=head)
    model = keras.Sequential([keras.Input((3,)), *layers], name="net")
    if compiled:
        model.compile("adam", "mse")
    return model


def values(owner):
    return [each.numpy().tolist() for each in owner.weights]


@pytest.fixture(scope="module")
def trained():
    model = network(1)
    model.train_on_batch(np.ones((2, 3)), np.ones((2, 1)))
    return model


@pytest.fixture
def saved(trained, tmp_path):
    return Run(tmp_path / "run").save(1, {"net": trained})


def test_an_export_has_the_weights_by_their_paths(saved, trained, tmp_path):
    exported = safetensors.numpy.load_file(saved.export(tmp_path / "out") / "model.safetensors")
    assert exported.keys() == {each.path.replace("/", ".") for each in trained.weights}
    for source in (saved, tmp_path / "out"):
        libckpt.restore(model := network(0), source)
        assert values(model) == values(trained) and not model.optimizer.built


def test_a_model_that_is_not_compiled_resumes_its_weights(saved, trained):
    Run(saved.path.parent).resume({"net": (model := network(0, compiled=False))})
    assert values(model) == values(trained)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"head": "other"}, '"net/other/kernel" is only in the model'),
        ({"width": 3}, r"\[3, 2\] in"),
    ],
)
def test_another_model_is_a_mismatch_that_changes_nothing(saved, options, problem):
    model = network(0, **options)
    before = values(model)
    with pytest.raises(ValueError, match=problem):
        Run(saved.path.parent).resume({"net": model})
    assert values(model) == before


def test_an_optimizer_that_has_stepped_cannot_go_back_to_before_it_was_built(tmp_path, trained):
    Run(tmp_path).save(0, {"net": network(0)})
    assert Run(tmp_path).resume({"net": network(2)}).step == 0
    with pytest.raises(ValueError, match="was saved before its first step"):
        Run(tmp_path).resume({"net": trained})


def test_what_has_no_variables_yet_fails_at_the_first_start(tmp_path):
    with pytest.raises(ValueError, match=r'state\["model"\]: .* no weights yet; call its build'):
        Run(tmp_path).resume({"model": keras.Sequential([keras.layers.Dense(1)])})
    with pytest.raises(ValueError, match=r"no state yet; call its build"):
        Run(tmp_path).resume({"optimizer": keras.optimizers.Adam()})


class Tower(tf.Module):
    def __init__(self, value):
        self.kernel = tf.Variable(tf.fill((2, 2), value))
        self.steps = [tf.Variable(int(value))]


class Towers(tf.Module):
    def __init__(self, value):
        self.encoder, self.decoder = Tower(value), Tower(value)


def test_chosen_sub_networks_are_warm_started_into_their_variables(tmp_path):
    source, model = Run(tmp_path).save(1, {"model": Towers(5.0)}), Towers(0.0)
    kernel = model.decoder.kernel
    total = tf.function(lambda: tf.reduce_sum(kernel))
    assert total() == 0
    report = libckpt.restore(model, source, only="decoder", rename={"encoder": "unused"})
    assert sorted(report.loaded) == ["decoder.kernel", "decoder.steps.0"]
    assert total() == 20 and model.decoder.steps[0] == 5
    assert not model.encoder.kernel.numpy().any()


def test_variables_by_name_are_warm_started_from_a_tensorflow_checkpoint(tmp_path):
    source, model = tf.train.Checkpoint(model=Towers(5.0)).write(tmp_path / "tf"), Towers(0.0)
    libckpt.restore(
        {"model/encoder/kernel": model.encoder.kernel}, source, only="model/encoder/kernel"
    )
    assert model.encoder.kernel.numpy().all() and not model.decoder.kernel.numpy().any()


class Players(keras.Model):
    """Two layers without names, each with an optimizer of its own."""

    def __init__(self, order="ab"):
        super().__init__()
        for name in order:
            setattr(self, name, keras.layers.Dense(2))
            getattr(self, name).build((1, 2))
        self.built = True
        self.for_a, self.for_b = keras.optimizers.Adam(), keras.optimizers.SGD(momentum=0.9)

    def step(self):
        for layer, optimizer in (self.a, self.for_a), (self.b, self.for_b):
            optimizer.apply([tf.ones_like(each) for each in layer.weights], layer.weights)
        return values(self)


def test_every_optimizer_of_a_model_is_resumed_and_its_layers_keep_their_places(tmp_path):
    (original := Players()).step()
    Run(tmp_path).save(1, {"model": original})
    Run(tmp_path).resume({"model": (fresh := Players())})
    assert fresh.step() == original.step()
    with pytest.raises(ValueError, match='the layer in "b" is now made in another order'):
        Run(tmp_path).resume({"model": Players("ba")})


def test_a_model_with_loss_scaling_resumes(tmp_path):
    def scaled(seed):
        model = network(seed, compiled=False)
        model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam()), "mse")
        return model

    data = np.ones((2, 3)), np.ones((2, 1))
    (original := scaled(1)).fit(*data, verbose=0)
    Run(tmp_path).save(1, {"model": original})
    Run(tmp_path).resume({"model": (fresh := scaled(0))})
    for model in original, fresh:
        model.train_on_batch(*data)
    assert values(fresh) == values(original)


def test_what_adapt_has_found_is_used_or_compared(tmp_path):
    def adapted(layer, data):
        layer.adapt(np.array(data))
        return layer

    def state(numbers, words):
        scale = adapted(keras.layers.Normalization(axis=None), numbers)
        return {"scale": scale, "words": adapted(keras.layers.IntegerLookup(), words)}

    Run(tmp_path).save(1, state([1.0, 3.0], [7, 7, 8]))
    Run(tmp_path).resume(fresh := state([0.0, 9.0], [7, 7, 8]))
    assert fresh["scale"](np.array([3.0])).numpy().tolist() == [1]
    with pytest.raises(ValueError, match=r"a vocabulary .* adapt\(\) it as before"):
        Run(tmp_path).resume(state([1.0, 3.0], [8, 8, 7]))


def test_a_module_holds_its_keras_layers_its_generators_and_its_ties(tmp_path):
    def module(seed):
        made = Tower(float(seed))
        made.net, made.noise = network(seed), tf.random.Generator.from_seed(seed)
        made.tied = made.kernel
        return made

    saved = Run(tmp_path).save(1, {"model": (original := module(1))})
    Run(tmp_path).resume({"model": (fresh := module(0))})
    assert values(fresh.net) == values(original.net)
    assert fresh.noise.normal(()) == original.noise.normal(())
    libckpt.restore(other := module(0), saved, only="kernel")
    assert other.tied.numpy().all()


ON_BACKEND = """
import shutil, sys, killed_loops as loops, libckpt
expected = loops.keras(sys.argv[1])
shutil.rmtree(sys.argv[1] + "/checkpoint-9")
assert loops.keras(sys.argv[1]) == expected
model = loops.keras_model()
model.optimizer = None
libckpt.Run(sys.argv[1]).resume({"model": model})
assert model.weights[0].numpy().tobytes() == expected[0]
"""


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_other_backends_resume_exactly(tmp_path, backend):
    environment = {**os.environ, "KERAS_BACKEND": backend}
    here = Path(__file__).parent
    subprocess.run(
        [sys.executable, "-c", ON_BACKEND, tmp_path], env=environment, cwd=here, check=True
    )
