"""A first program with libckpt, which the install tests run and type-check in each new venv."""

import libckpt
import numpy as np
from libckpt.numpy import load_file, save_file

save_file({"w": np.arange(3.0)}, "w.safetensors")
assert load_file("w.safetensors")["w"].tolist() == [0, 1, 2]

with libckpt.Run("out", keep_last=1) as run:
    for step in (1, 2):
        run.save(step, {"model": {"w": np.full(3, step)}})

model = {"w": np.full(3, 0)}
found = libckpt.Run("out").resume({"model": model})
assert found is not None and found.step == 2
assert model["w"].tolist() == [2, 2, 2]
