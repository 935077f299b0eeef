"""The numeric ops of `ai.onnx.ml`. Where the standard is vague, they mean what they do in ONNX Runtime."""

from . import features, linear, svm, trees  # noqa: F401  (importing a family registers it)
