"""Fine-tunes GPT-2. Kill it at any moment and run it again: it ends on the same bits."""

import argparse
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

import libckpt
import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH_SIZE = 4
BLOCK_SIZE = 32  # tokens in one example


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn (default: times tables)")
    parser.add_argument("--out", default="out", help="the folder for checkpoints")
    parser.add_argument("--release", default="release", help="the folder for the best model")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--save-every", type=int, default=20)
    return parser.parse_args()


def times_tables() -> str:
    return " ".join(f"{a} times {b} is {a * b}." for a in range(1, 21) for b in range(1, 21))


def split(tokens: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
    """Cuts the text into examples, and sets the last batch aside for validation."""
    count = len(tokens) // BLOCK_SIZE
    if count < 2 * BATCH_SIZE:
        raise SystemExit(f"the text has {len(tokens)} tokens; {2 * BATCH_SIZE * BLOCK_SIZE} needed")
    examples = torch.tensor(tokens[: count * BLOCK_SIZE]).view(count, BLOCK_SIZE)
    return examples[:-BATCH_SIZE], examples[-BATCH_SIZE:]


def batches(examples: torch.Tensor, done: int) -> Iterator[torch.Tensor]:
    """Yields the batches that follow the first `done`, in an order that the epoch alone decides."""
    # Without a generator of its own, the loader would draw from the one that dropout uses.
    generator = torch.Generator()
    loader = DataLoader(TensorDataset(examples), BATCH_SIZE, shuffle=True, generator=generator)
    first, seen = divmod(done, len(loader))
    for epoch in itertools.count(first):
        generator.manual_seed(epoch)
        for (batch,) in itertools.islice(loader, seen, None):
            yield batch
        seen = 0


def evaluate(model: torch.nn.Module, examples: torch.Tensor) -> float:
    model.eval()
    with torch.no_grad():
        return float(model(examples, labels=examples).loss)


def main() -> None:
    args = parse_arguments()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("libckpt").setLevel(logging.INFO)
    torch.manual_seed(0)

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    text = args.text.read_text(encoding="utf-8") if args.text else times_tables()
    training, validation = split(tokenizer.encode(text, verbose=False))
    model = AutoModelForCausalLM.from_pretrained(args.model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "rng": libckpt.rng}

    with libckpt.Run(
        args.out, keep_best=1, metric="val_loss", mode="min", save_every_steps=args.save_every
    ) as run:
        found = run.resume(state)
        done = found.step if found else 0
        data = batches(training, done)

        for step in range(done + 1, args.steps + 1):
            batch = next(data)
            model.train()  # turns dropout on
            loss = model(batch, labels=batch).loss
            loss.backward()
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            print(f"step {step}: loss {loss.item():.4f}", flush=True)

            if run.should_save(step) or step == args.steps:
                metrics = {"val_loss": evaluate(model, validation)}
                run.save(step, state, metrics=metrics, files=[tokenizer])

        run.export(args.release, step="best")


if __name__ == "__main__":
    main()
