"""Optimizers. Inside a traced step their updates are part of the one compiled call."""

from .algorithms import SGD, Adam, AdamW
from .base import Optimizer, ParamGroup
from .gradients import clip_grad_norm, clip_grad_value, skip_step_if

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "ParamGroup", "clip_grad_norm", "clip_grad_value", "skip_step_if"]
