"""Made 1.0-lightning/ with the plug-in of libckpt 1.0.0. Usage: lightning_1_0.py NEW_FILE

The checkpoint has each class that its table could name.
"""

import argparse
import collections
import datetime
import pathlib
import sys

import torch
from libckpt.lightning import CheckpointIO
from lightning.fabric.utilities.data import AttributeDict


def checkpoint():
    options = argparse.Namespace(data=pathlib.Path("data"), sizes=(1, torch.Size([2, 3])))
    return {
        "state_dict": torch.nn.BatchNorm1d(2).state_dict(),
        "lr_schedulers": [{"milestones": collections.Counter({3: 1})}],
        "hyper_parameters": AttributeDict(options=options, dtype=torch.bfloat16, tags={"a"}),
        "others": [torch.device("cpu"), {frozenset([(1, 2)])}, datetime.timedelta(1, 2, 3)],
    }


if __name__ == "__main__":
    CheckpointIO().save_checkpoint(checkpoint(), sys.argv[1])
