"""The CTC loss, in a form whose sizes do not depend on its lengths, so that one piece of code serves every batch."""

import dataclasses
import functools
import math
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._recording.operators import Operator, aten, operator_of

PARAMETERS = ("log_probs", "targets", "input_lengths", "target_lengths")


def _is_fake(tensor: Tensor) -> bool:
    """An export with dynamic sizes asks for those of the results, for which PyTorch has no rule."""
    return type(tensor) is not Tensor and isinstance(tensor, _torch.FakeTensor)


def _with_all_states(log_probs: Tensor, targets: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    """PyTorch keeps the states of the longest target. The library keeps as many as a row of `targets` could have."""
    states = 2 * targets.size(-1) + 1
    if _is_fake(log_probs):
        frames, batch, _ = log_probs.shape
        return log_probs.new_empty(batch), log_probs.new_empty(batch, frames, states)
    losses, log_alpha = aten._ctc_loss.Tensor(log_probs, targets, *args)
    return losses, aten.constant_pad_nd(log_alpha, (0, states - log_alpha.size(2)), -math.inf)


def _gradient(grad: Tensor, log_probs: Tensor, *args: Any) -> Any:
    if _is_fake(log_probs):
        return log_probs.new_empty(log_probs.shape)
    return aten._ctc_loss_backward.Tensor(grad, log_probs, *args)


# What runs each operator in PyTorch's place.
KERNELS: dict[_torch.OpOverload, Any] = {
    aten._ctc_loss.Tensor: _with_all_states,
    aten._ctc_loss_backward.Tensor: _gradient,
}


@functools.cache
def operator_for(overload: _torch.OpOverload) -> Operator:
    return dataclasses.replace(operator_of(overload), overload=KERNELS[overload], depends_on_data=False)


def is_padded(log_probs: Any, targets: Any, *lengths: Any) -> bool:
    """Whether the operands have that form already."""
    if not all(isinstance(operand, Tensor) for operand in (log_probs, targets, *lengths)):
        return False
    return bool(targets.ndim != 1 or log_probs.ndim != 3)


def padded(log_probs: Any, targets: Any, *lengths: Any) -> tuple[Any, ...] | None:
    """The same operands with lengths in tensors, and a row for each target. None if PyTorch has an error to word."""
    listed = [it.flatten().tolist() if isinstance(it, Tensor) else it for it in lengths]
    if not isinstance(targets, Tensor) or not all(type(it) in (list, tuple, torch.Size) and it for it in listed):
        return None
    if not all(type(length) is int and length >= 0 for it in listed for length in it):
        return None
    frames, labels = (torch.tensor(it, device="cpu") for it in listed)
    if targets.ndim == 1:
        if sum(listed[1]) != targets.numel():
            return None
        places = (labels.cumsum(0) - labels)[:, None] + torch.arange(max(listed[1]), device="cpu")
        targets = targets[places.clamp_max(targets.numel() - 1)]
    return log_probs, targets, frames, labels
