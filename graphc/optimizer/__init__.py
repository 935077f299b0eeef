"""Optimizers and schedules. Inside a traced step their updates are part of the one compiled call."""

from .algorithms import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from .base import Optimizer, ParamGroup
from .gradients import clip_grad_norm, clip_grad_value, skip_step_if
from .schedules import CosineAnnealingLR, ExponentialLR, LinearLR, LRScheduler, MultiStepLR, SequentialLR, StepLR

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LinearLR",
    "MultiStepLR",
    "Optimizer",
    "ParamGroup",
    "RMSprop",
    "SequentialLR",
    "StepLR",
    "clip_grad_norm",
    "clip_grad_value",
    "skip_step_if",
]
