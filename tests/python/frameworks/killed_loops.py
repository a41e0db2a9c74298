"""Training loops that take whole objects for their state. Usage: killed_loops.py LOOP FOLDER

As a program, a loop is killed between two saves. Each returns the bytes of all that it trained.
"""

import os
import signal
import sys
from pathlib import Path

import libckpt
import numpy as np

STEPS, SAVE_EVERY, KILL_AFTER = 9, 3, 7


def batch(step, width=4):
    data = np.random.default_rng(step).normal(size=(8, width)).astype(np.float32)
    return data, data[:, :1] ** 2


def maybe_die(step):
    if __name__ == "__main__" and step == KILL_AFTER:
        os.kill(os.getpid(), signal.SIGKILL)


def loop(folder, state, train):
    with libckpt.Run(folder, save_every_steps=SAVE_EVERY) as run:
        found = run.resume(state)
        for step in range(found.step + 1 if found else 1, STEPS + 1):
            train(step)
            if run.should_save(step):
                run.save(step, state)
            maybe_die(step)


def schedule():
    import optax

    rate = optax.cosine_decay_schedule(0.1, STEPS)
    return optax.MultiSteps(optax.chain(optax.clip(1.0), optax.adamw(rate)), 2)


def leaves(tree):
    import jax

    def as_bytes(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes()

    return list(map(as_bytes, jax.tree.leaves(tree)))


def linen(folder):
    import flax.linen as nn
    import jax
    from flax.training.train_state import TrainState

    class State(TrainState):
        key: jax.Array

    model = nn.Sequential([nn.Dense(8), nn.Dropout(0.5, deterministic=False), nn.Dense(1)])
    params = model.init(jax.random.key(0), batch(0)[0])["params"]
    first = State.create(apply_fn=model.apply, params=params, tx=schedule(), key=jax.random.key(1))

    @jax.jit
    def update(train, x, y):
        key, dropout = jax.random.split(train.key)

        def loss(params):
            return (
                (train.apply_fn({"params": params}, x, rngs={"dropout": dropout}) - y) ** 2
            ).sum()

        return train.apply_gradients(grads=jax.grad(loss)(train.params), key=key)

    state = {"train": first}
    loop(folder, state, lambda step: state.update(train=update(state["train"], *batch(step))))
    return leaves(state["train"])


def nnx(folder):
    from flax import nnx

    rngs = nnx.Rngs(0)
    layers = nnx.Linear(4, 8, rngs=rngs), nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
    model = nnx.Sequential(*layers, nnx.Linear(8, 1, rngs=rngs))
    optimizer = nnx.Optimizer(model, schedule(), wrt=nnx.Param)

    @nnx.jit
    def update(model, optimizer, x, y):
        optimizer.update(model, nnx.grad(lambda model: ((model(x) - y) ** 2).sum())(model))

    state = {"model": model, "optimizer": optimizer}
    loop(folder, state, lambda step: update(model, optimizer, *batch(step)))
    return leaves((model, optimizer))


def keras_model():
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    hidden = layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5)
    model = keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(1)])
    model.compile(keras.optimizers.AdamW(0.01), "mse", metrics=["mae"])
    return model


def keras(folder):
    model = keras_model()
    state = {"model": model, "rng": libckpt.rng}  # On torch, dropout draws from the global one.
    loop(folder, state, lambda step: model.train_on_batch(*batch(step)))
    return [
        np.asarray(each.numpy()).tobytes() for each in (*model.weights, *model.optimizer.variables)
    ]


def torchao(folder):
    import torch
    from torchao.optim import AdamW8bit
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 64), torch.nn.Dropout(), torch.nn.Linear(64, 64)
    model = torch.nn.Sequential(*layers)
    quantize_(model[0].requires_grad_(False), Int8WeightOnlyConfig())
    optimizer = AdamW8bit(model[2].parameters(), 0.01)

    def train(step):
        x, y = map(torch.from_numpy, batch(step, 64))
        (model(x) - y).square().sum().backward()
        with torch.compiler.set_stance("force_eager"):  # The same steps, without a C++ compiler.
            optimizer.step()
        optimizer.zero_grad()

    loop(folder, {"model": model, "optimizer": optimizer, "rng": libckpt.rng}, train)
    moments = optimizer.state[model[2].weight]["exp_avg"]
    tensors = model[0].weight.qdata, model[2].weight, moments.codes, moments.scale
    return [each.detach().numpy().tobytes() for each in tensors]


def hydra_module():
    import hydra
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def __init__(self, config):
            super().__init__()
            self.save_hyperparameters(config)
            torch.manual_seed(0)
            first = torch.nn.Linear(4, config.net.width)
            self.net = torch.nn.Sequential(first, hydra.utils.instantiate(config.net.head))

        def training_step(self, data):
            return (self.net(data) - data[:, :1]).square().sum()

        def on_train_epoch_start(self):
            maybe_die(self.current_epoch)

        def configure_optimizers(self):
            optimizer = hydra.utils.instantiate(self.hparams.optimizer, self.parameters())
            steps = torch.optim.lr_scheduler.MultiStepLR(optimizer, self.hparams.milestones)
            return [optimizer], [steps]

    return Module


HYDRA_CONFIG = """
net:
  width: 4
  head: {_target_: torch.nn.Linear, in_features: "${net.width}", out_features: 1}
optimizer: {_target_: torch.optim.AdamW, lr: 0.1, _convert_: all}
milestones: [2, 7.5, 8]
"""


def lightning(folder):
    import hydra
    import lightning
    import torch
    from libckpt.lightning import CheckpointIO

    Path(folder, "conf").mkdir(parents=True, exist_ok=True)
    Path(folder, "conf/train.yaml").write_text(HYDRA_CONFIG)
    with hydra.initialize_config_dir(str(Path(folder, "conf")), version_base=None):
        module = hydra_module()(hydra.compose("train", ["net.width=8"]))
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, every_n_epochs=SAVE_EVERY, save_last=True
    )
    trainer = lightning.Trainer(
        max_epochs=STEPS,
        plugins=[CheckpointIO(module)],
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(module, torch.utils.data.DataLoader(batch(0)[0], 4), ckpt_path="last")
    return [each.numpy().tobytes() for each in module.state_dict().values()]


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
