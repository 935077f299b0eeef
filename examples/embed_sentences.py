"""Embeds sentences of several lengths with all-MiniLM-L6-v2, and compares the vectors with ONNX Runtime's.

pip install huggingface_hub 'tokenizers>=1' onnxruntime
python examples/embed_sentences.py ["a sentence" ...]
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import graphc

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-4
SENTENCES = [
    "A cat sleeps.",
    "The kitten is taking a nap on the sofa.",
    "Compilers turn programs into machine code.",
    "An optimizing compiler rewrites a program so that it runs faster and still gives the same answers.",
]


def feeds_for(sentences: list[str]) -> list[dict[str, np.ndarray]]:
    """The model's inputs for each sentence, at that sentence's own length."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = None
    feeds = []
    for tokens in map(tokenizer.compile().encode, sentences):
        ids = np.array(tokens.ids, np.int64).reshape(1, -1)
        feeds.append({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)})
    return feeds


def pooled(states: np.ndarray) -> np.ndarray:
    """A sentence's vector is the mean of its tokens' states, at unit length."""
    mean = states[0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def states_by_graphc(path: str, feeds: list[dict[str, np.ndarray]]) -> list[np.ndarray]:
    model = graphc.compile(path)
    return [model(**feed) for feed in feeds]  # a length that is seen to vary is left open


def states_by_onnxruntime(path: str, feeds: list[dict[str, np.ndarray]]) -> list[np.ndarray]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return [session.run(None, feed)[0] for feed in feeds]


def main(sentences: list[str]) -> int:
    path, feeds = hf_hub_download(REPOSITORY, "onnx/model.onnx"), feeds_for(sentences)
    states = states_by_graphc(path, feeds)
    vectors = np.stack([pooled(state) for state in states])
    for sentence, state, similarities in zip(sentences, states, vectors @ vectors.T):
        print(*(f"{similarity:5.2f}" for similarity in similarities), f" {state.shape[1]:3} tokens: {sentence}")

    difference = max(np.abs(a - b).max() for a, b in zip(states, states_by_onnxruntime(path, feeds)))
    print(f"largest difference from ONNX Runtime: {difference:.1e}")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or SENTENCES))
