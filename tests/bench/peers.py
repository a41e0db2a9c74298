"""The contestants from outside torch and safetensors, each in its fastest documented use."""

import logging
from functools import cached_property
from pathlib import Path

import orbax.checkpoint as ocp
import torch
from contestants import InProcess, Safetensors, sync
from runai_model_streamer import SafetensorsStreamer
from tensorizer import TensorDeserializer, TensorSerializer

logging.getLogger("runai_model_streamer").setLevel(logging.WARNING)


class Tensorizer(InProcess):
    """With its defaults, it has eight readers and checks no hashes."""

    def write(self, folder: Path) -> None:
        serializer = TensorSerializer(folder / "model.tensors")
        serializer.write_state_dict(self.tensors)
        serializer.close()
        sync(folder)

    @torch.no_grad()  # It returns parameters.
    def read(self, folder: Path) -> None:
        with TensorDeserializer(folder / "model.tensors", device="cpu") as loaded:
            self._copy(loaded)


class Streamer(Safetensors):
    """It only loads, so the file is the one that safetensors writes."""

    def read(self, folder: Path) -> None:
        with SafetensorsStreamer() as streamer:
            # Unowned tensors are views of the streamer's buffers, which saves it a copy.
            streamer.stream_file(str(folder / "model.safetensors"), owned=False)
            for name, tensor in streamer.get_tensors():
                self.tensors[name].copy_(tensor)


class Orbax(InProcess):
    """On NumPy views of the tensors, so that nothing is converted."""

    @cached_property
    def checkpointer(self) -> ocp.PyTreeCheckpointer:
        return ocp.PyTreeCheckpointer(use_compression=False)  # By default it spends time on zstd.

    def write(self, folder: Path) -> None:
        arrays = {name: tensor.numpy() for name, tensor in self.tensors.items()}
        self.checkpointer.save(folder.resolve() / "state", arrays)
        sync(folder)

    def read(self, folder: Path) -> None:
        arrays = self.checkpointer.restore(folder.resolve() / "state")
        self._copy({name: torch.from_numpy(array) for name, array in arrays.items()})
