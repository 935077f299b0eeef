"""Trains a small transformer to predict the next character, then samples from it with a cache of keys and values.

    python examples/char_transformer.py

Without --text it learns from the language reference that ships with Python. A training step is one native call, and so
is each sampled character. The position in the cache is a plain int, so the sampler is compiled twice in all.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import random
from graphc.autodiff import GradManager
from graphc.optimizer import AdamW, clip_grad_norm

HEADS = 4
BATCH = 16
LEARNING_RATE = 0.004


class Block(M.Module):
    def __init__(self, width):
        self.attention_norm, self.qkv, self.out = M.RMSNorm(width), M.Linear(width, 3 * width), M.Linear(width, width)
        self.mlp = M.Sequential(M.RMSNorm(width), M.Linear(width, 4 * width), M.GELU(), M.Linear(4 * width, width))

    def forward(self, x, cache, position):
        batch, length, width = x.shape
        heads = self.qkv(self.attention_norm(x)).reshape(batch, length, 3, HEADS, width // HEADS)
        query, key, value = heads.transpose(2, 0, 3, 1, 4)
        if cache is not None:  # x is one character, which sees all those before it
            keys, values = cache
            keys[:, :, position : position + 1], values[:, :, position : position + 1] = key, value
            key, value = keys[:, :, : position + 1], values[:, :, : position + 1]
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=cache is None)
        x = x + self.out(attended.transpose(0, 2, 1, 3).reshape(x.shape))
        return x + self.mlp(x)


class Transformer(M.Module):
    def __init__(self, characters, context, width, depth):
        self.characters, self.positions = M.Embedding(characters, width), M.Embedding(context, width)
        for table in self.characters, self.positions:
            M.init.normal_(table.weight, std=0.1)  # small, so that training soon reshapes them
        self.blocks = [Block(width) for _ in range(depth)]
        self.head = M.Sequential(M.RMSNorm(width), M.Linear(width, characters))

    def new_caches(self, batch):
        context, width = self.positions.weight.shape
        return [[F.zeros((batch, HEADS, context, width // HEADS)) for _ in "kv"] for _ in self.blocks]

    def forward(self, codes, caches=None, position=0):
        """The logits of what follows each of `codes`, which is (batch, length). With caches the length is 1."""
        x = self.characters(codes) + self.positions.weight[position : position + codes.shape[1]]
        for index, block in enumerate(self.blocks):
            x = block(x, caches and caches[index], position)
        return self.head(x)


def train(model, codes, context, steps, backend="llvm"):
    """Returns the last loss."""
    manager, optimizer = GradManager().attach(model.parameters()), AdamW(model.parameters(), lr=LEARNING_RATE)

    @graphc.trace(backend=backend)
    def step(codes):
        starts = random.uniform(0, len(codes) - context, (BATCH, 1), "float64").astype("int64")
        windows = codes[starts + np.arange(context + 1)]
        with manager:
            loss = F.cross_entropy(model(windows[:, :-1]), windows[:, 1:], axis=-1)
            manager.backward(loss)
        clip_grad_norm(model.parameters(), 1.0)
        optimizer.step().clear_grad()
        return loss

    for done in range(1, steps + 1):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(10 * done / steps, 1.1 - done / steps)
        loss = step(codes)
        if done % 200 == 0 or done == steps:
            print(f"step {done}, loss {loss.item():.3f}")
    return loss.item()


def make_sampler(model, temperature, backend="llvm"):
    """A function from one character and its position to the next character. It keeps what it has seen."""
    caches = model.new_caches(batch=1)

    @graphc.trace(backend=backend)
    def next_code(code, position):
        logits = model(code, caches, position)[:, 0]
        return F.multinomial(F.softmax(logits / temperature, axis=-1), 1)

    return next_code


def sample(next_code, prompt, length):
    """The prompt, continued to that length."""
    codes = list(prompt)
    for position in range(length - 1):
        drawn = next_code(np.array([[codes[position]]]), position)
        if position + 1 == len(codes):
            codes.append(drawn.item())
    return codes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from")
    parser.add_argument("--prompt", default="The ", help="default: %(default)r")
    parser.add_argument("--steps", type=int, default=2000, help="default: %(default)s")
    parser.add_argument("--context", type=int, default=128, help="the length of a sample too; default: %(default)s")
    parser.add_argument("--width", type=int, default=64, help="default: %(default)s")
    parser.add_argument("--depth", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--samples", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--temperature", type=float, default=0.7, help="default: %(default)s")
    parser.add_argument("--backend", choices=["llvm", "interpreter"], default="llvm")
    options = parser.parse_args()
    if min(options.steps, options.width, options.temperature) <= 0 or options.width % HEADS:
        parser.error(f"--steps and --temperature must be positive, and --width a positive multiple of {HEADS}")
    try:
        text = options.text.read_text("utf-8") if options.text else " ".join(" ".join(topics.values()).split())
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text}: {error}")
    alphabet = sorted(set(text))
    code_of = {character: code for code, character in enumerate(alphabet)}
    if len(text) <= options.context:
        parser.error(f"the text must be longer than the context of {options.context} characters")
    if not 0 < len(options.prompt) < options.context or not set(options.prompt) <= set(alphabet):
        parser.error(f"--prompt needs 1 to {options.context - 1} characters, all of which occur in the text")

    random.seed(0)
    model = Transformer(len(alphabet), options.context, options.width, options.depth)
    train(model, graphc.tensor([code_of[c] for c in text]), options.context, options.steps, options.backend)
    next_code = make_sampler(model, options.temperature, options.backend)
    for _ in range(options.samples):
        codes = sample(next_code, [code_of[c] for c in options.prompt], options.context)
        print("".join(alphabet[code] for code in codes))


if __name__ == "__main__":
    main()
