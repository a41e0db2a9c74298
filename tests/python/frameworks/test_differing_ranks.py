"""Items and fallbacks that differ between real ranks."""

import logging.handlers

import libckpt
import pytest
import torch
import torch.distributed as dist
from ranks import launch
from torch import nn
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader


def warnings_from_now():
    handler = logging.handlers.BufferingHandler(100)
    handler.setLevel(logging.WARNING)
    logging.getLogger("libckpt").addHandler(handler)
    return lambda: [record.getMessage() for record in handler.buffer]


def read_and_resume(folder, as_one_item):
    def fresh():
        return StatefulDataLoader(range(10), batch_size=None)

    warnings, run, loader = warnings_from_now(), libckpt.Run(folder), fresh()
    batches = iter(loader)
    for _ in range(2 + 3 * run.rank):
        next(batches)
    # A loader's state in a dict is stored as 1.0 stored the loader.
    run.save(1, {"loader": loader.state_dict() if as_one_item else loader})
    run.resume({"loader": (loader := fresh())})
    return next(iter(loader)), warnings()


def test_each_ranks_loader_resumes_at_its_own_place(tmp_path):
    assert launch(2, read_and_resume, tmp_path, False) == [(2, []), (5, [])]


def test_a_loader_that_only_rank_0_stored_resumes_with_a_warning(tmp_path):
    (first, (saving, resuming)), second = launch(2, read_and_resume, tmp_path, True)
    assert (first, second) == (2, (2, []))
    assert 'the ranks differ in "loader"' in saving and 'only rank 0\'s "loader"' in resuming


def train_with_ddp(folder):
    warnings = warnings_from_now()
    torch.manual_seed(dist.get_rank())
    layers = nn.Sequential(nn.Linear(1, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    average = torch.optim.swa_utils.AveragedModel(layers)
    data = torch.arange(32.0).view(-1, 1)
    loader = StatefulDataLoader(data, batch_size=4, sampler=DistributedSampler(data))
    state = {"model": model, "net": model, "swa": average, "optimizer": optimizer}
    state |= {"scheduler": scheduler, "loader": loader, "rng": libckpt.rng}
    with libckpt.Run(folder) as run:
        for step, batch in enumerate(loader):
            model(batch).square().mean().backward()
            optimizer.step()
            scheduler.step()
            average.update_parameters(layers)
            run.save(step, state, wait=step % 2 == 0)
        run.resume(state)
    return layers[1].running_mean.tolist(), warnings()


def test_ddp_with_batch_norm_is_quiet(tmp_path):
    first, second = launch(2, train_with_ddp, tmp_path)
    assert first == second and first[1] == []


def start_from_own_copy(folder):
    model, path = nn.Linear(2, 2), folder / f"{dist.get_rank()}.pt"
    run, ones = libckpt.Run(folder / "run"), {"weight": torch.ones(2, 2), "bias": torch.ones(2)}
    torch.save(ones | {"bias": torch.full([2], float(run.rank))}, path)
    with pytest.raises(libckpt.Error, match="rank 1: its copy of the fallback .* other weights"):
        run.resume({"model": model}, fallback=path)
    torch.save(ones, path)
    run.resume({"model": model}, fallback=path)
    return model.bias.tolist()


def test_copies_of_a_torch_file_must_hold_the_same_weights(tmp_path):
    assert launch(2, start_from_own_copy, tmp_path) == [[1, 1], [1, 1]]
