"""Trains a small CNN on scikit-learn's digits, with each step as one native call.

    python examples/digits.py

Stop it at any time and run it again: it goes on from its checkpoint, and ends with the same bits.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import Progress
from sklearn.datasets import load_digits

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import amp, checkpoint, random
from graphc.autodiff import GradManager
from graphc.optimizer import AdamW

BATCH = 32
HELD_OUT = 357
LEARNING_RATE = 0.01


def load_data():
    """(images, labels) to train on, and to test on. The split is always the same."""
    digits = load_digits()
    order = random.RNG(0).permutation(len(digits.target)).numpy()
    images, labels = (digits.images[order, None] / 16).astype(np.float32), digits.target[order]
    return (images[HELD_OUT:], labels[HELD_OUT:]), (images[:HELD_OUT], labels[:HELD_OUT])


def make_model():
    return M.Sequential(
        M.Conv2d(1, 16, 3, padding=1, bias=False),
        M.BatchNorm2d(16),
        M.ReLU(),
        M.Conv2d(16, 32, 3, padding=1, bias=False),
        M.BatchNorm2d(32),
        M.ReLU(),
        M.MaxPool2d(2),
        M.Flatten(),
        M.Dropout(0.2),
        M.Linear(32 * 4 * 4, 10),
    )


def train(path, epochs, stop_after=None, backend="llvm", half=None, nhwc=False, loss_scale=16.0):
    """Trains up to epoch `stop_after`, or to the end, and returns the held-out accuracy. `half` names a dtype."""
    (images, labels), held_out = load_data()
    random.seed(0)
    model = make_model()
    if nhwc:
        amp.convert_module_format(model)
    autocast, scaler = amp.autocast(half is not None, half or "float16"), amp.GradScaler(loss_scale)
    optimizer = AdamW(model.parameters(), lr=LEARNING_RATE)
    manager = GradManager().attach(model.parameters())
    epochs_done = graphc.tensor(0)
    parts = {"optimizer": optimizer, "random": random.default_rng, "epochs_done": epochs_done}
    if half:
        parts["scaler"] = scaler
    if path.exists():
        checkpoint.load(path, model, **parts)
        print(f"resuming from {path} after epoch {epochs_done.item()}", file=sys.stderr)

    @graphc.trace(backend=backend)
    def step(x, y):
        with manager, autocast:
            loss = F.cross_entropy(model(x), y)
            if half:
                scaler.backward(manager, loss)
            else:
                manager.backward(loss)
        optimizer.step().clear_grad()
        return loss

    @graphc.trace(backend=backend)
    def accuracy(x, y):
        with autocast:
            return (model(x).argmax(1) == y).mean()

    steps = len(labels) // BATCH
    with Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task("training", total=epochs * steps, completed=epochs_done.item() * steps)
        for epoch in range(epochs_done.item(), epochs if stop_after is None else min(stop_after, epochs)):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 + math.cos(math.pi * epoch / epochs)) / 2
            for batch in random.permutation(len(labels)).numpy()[: steps * BATCH].reshape(steps, BATCH):
                loss = step(images[batch], labels[batch])
                progress.advance(bar)
            progress.update(bar, description=f"epoch {epoch + 1}, loss {loss.item():.4f}")
            epochs_done += 1
            checkpoint.save(path, model, **parts)
    model.eval()
    return accuracy(*held_out).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--checkpoint", type=Path, help="default: digits.safetensors, or digits-DTYPE.safetensors with --amp"
    )
    parser.add_argument("--epochs", type=int, default=6, help="default: %(default)s")
    parser.add_argument("--stop-after", type=int, metavar="EPOCH", help="stop early, as Ctrl-C would")
    parser.add_argument("--backend", choices=["llvm", "interpreter"], default="llvm")
    parser.add_argument("--amp", nargs="?", const="float16", choices=["float16", "bfloat16"], help="mixed precision")
    parser.add_argument(
        "--loss-scale", type=float, default=16.0, help="the first one, with --amp; default: %(default)s"
    )
    parser.add_argument("--nhwc", action="store_true", help="store the model channels-last")
    options = parser.parse_args()
    try:
        accuracy = train(
            options.checkpoint or Path(f"digits{f'-{options.amp}' if options.amp else ''}.safetensors"),
            options.epochs,
            options.stop_after,
            options.backend,
            options.amp,
            options.nhwc,
            options.loss_scale,
        )
    except KeyboardInterrupt:
        sys.exit("stopped; run it again to go on from the last whole epoch")
    except graphc.GraphcError as error:
        parser.error(str(error))
    print(f"held-out accuracy: {accuracy:.1%}")


if __name__ == "__main__":
    main()
