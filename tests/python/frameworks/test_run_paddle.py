"""Paddle training resumes bit for bit in a new process. As a script, this is the trainer."""

import subprocess
import sys

import libckpt
import paddle
import pytest


def train(folder, seed, last_step):
    paddle.seed(seed)
    nn = paddle.nn
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.Dropout(), nn.Linear(8, 1))
    scheduler = paddle.optimizer.lr.CosineAnnealingDecay(0.1, 10)
    optimizer = paddle.optimizer.AdamW(scheduler, parameters=model.parameters())
    scaler = paddle.amp.GradScaler(enable=False)
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler}
    state["rng"] = libckpt.rng
    run = libckpt.Run(folder)
    found = run.resume(state)
    for _ in range(found.step if found else 0, last_step):
        model(paddle.randn([5, 4])).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        scheduler.step()
    run.save(last_step, state)


def test_training_goes_on_bit_for_bit(tmp_path):
    for name, seed, last_step in (("whole", 1, 6), ("resumed", 1, 3), ("resumed", 2, 6)):
        command = [sys.executable, __file__, tmp_path / name, str(seed), str(last_step)]
        subprocess.run(command, check=True)
    for item in ("model", "optimizer", "scheduler"):
        whole, resumed = (
            (tmp_path / name / "checkpoint-6" / f"{item}.safetensors").read_bytes()
            for name in ("whole", "resumed")
        )
        assert whole == resumed


def test_a_layer_and_its_state_dict_are_filled_where_they_are(tmp_path):
    saved = paddle.nn.Linear(2, 3)
    libckpt.Run(tmp_path).save(1, {"model": saved}, metrics={"loss": paddle.ones([])})
    for item in (lambda layer: layer, lambda layer: layer.state_dict()):
        layer = paddle.nn.Linear(2, 3)
        address = layer.weight.data_ptr()
        libckpt.Run(tmp_path).resume({"model": item(layer)})
        assert layer.weight.tolist() == saved.weight.tolist()
        assert layer.weight.data_ptr() == address


def test_master_weights_find_their_moments_again(tmp_path):
    def start():
        with paddle.utils.unique_name.guard():  # the names of a new process
            layer = paddle.nn.Linear(2, 3).to(dtype="bfloat16")
        return paddle.optimizer.AdamW(parameters=layer.parameters(), multi_precision=True)

    def moments(optimizer):
        # What step() begins with. Its bfloat16 kernel needs an accelerator.
        with paddle.utils.unique_name.guard():
            block = paddle.base.framework.Program().global_block()
            optimizer._create_accumulators(block, optimizer._parameter_list)
        return optimizer.state_dict()["linear_0.b_0_fp32_master_0_moment1_0"]

    saved, fresh = start(), start()
    moments(saved).fill_(5)
    libckpt.Run(tmp_path).save(1, {"optimizer": saved})
    libckpt.Run(tmp_path).resume({"optimizer": fresh})
    assert moments(fresh).tolist() == [5] * 3


def build(order, kind=paddle.optimizer.AdamW):
    """Paddle numbers the layers as they are made, from 0 in a new process."""
    with paddle.utils.unique_name.guard():
        model = paddle.nn.LayerDict([(name, paddle.nn.Linear(3, 3)) for name in order])
    return {"model": model, "optimizer": kind(0.1, parameters=model.parameters())}


def take_step(state):
    model = state["model"]
    with paddle.utils.unique_name.guard():
        model["b"](model["a"](paddle.eye(3))).square().sum().backward()
        state["optimizer"].step()
    state["optimizer"].clear_grad()
    return {name: each.tolist() for name, each in model.state_dict().items()}


def test_layers_in_another_order_get_their_own_moments(tmp_path):
    first, second = build("ab"), build("ba")
    take_step(first)
    libckpt.Run(tmp_path).save(1, first)
    libckpt.Run(tmp_path).resume(second)
    assert take_step(second) == take_step(first)


def test_another_optimizers_state_is_refused_before_the_layer_is_filled(tmp_path):
    libckpt.Run(tmp_path).save(1, build("ab", paddle.optimizer.SGD))
    state = build("ab")
    before = state["model"]["a"].weight.tolist()
    with pytest.raises(ValueError, match="AdamW, but was saved by SGD"):
        libckpt.Run(tmp_path).resume(state)
    assert state["model"]["a"].weight.tolist() == before


@pytest.mark.filterwarnings("ignore:AmpScaler")
def test_a_scaler_keeps_its_scale(tmp_path, monkeypatch):
    # Paddle turns a scaler off unless it finds itself on an accelerator.
    tracer = type(
        "Tracer", (), {"_expected_place": type("Place", (), {"is_gpu_place": lambda: True})}
    )
    monkeypatch.setattr(paddle.amp.grad_scaler, "_dygraph_tracer", lambda: tracer)
    saved, fresh = (paddle.amp.GradScaler(init_loss_scaling=scale) for scale in (8.0, 2.0))
    libckpt.Run(tmp_path).save(1, {"scaler": saved})
    libckpt.Run(tmp_path).resume({"scaler": fresh})
    assert fresh.state_dict() == saved.state_dict() and fresh.state_dict()["scale"] == 8


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))
