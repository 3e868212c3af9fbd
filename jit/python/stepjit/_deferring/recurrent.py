"""Recurrent layers and packed sequences, as operators that are the same at every length.

PyTorch reads a packed sequence's lengths through a pointer, and dispatches operators for each step of time. Here the
lengths are read as Python would read them, and become tensors of indices, which are new inputs. The layers then run
over the padded sequences, and keep the state of those that have ended.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from .. import _torch
from .._dispatcher import Bare
from .._native import is_plain
from .._recording.recurrence import Recurrence
from .._tensors import tensors_in
from .mode import Args, Kwargs

if TYPE_CHECKING:
    from .run import Run

_GATES = {torch.lstm: 4, torch.gru: 3, torch.rnn_tanh: 1, torch.rnn_relu: 1}


class Packing(NamedTuple):
    active: Tensor  # which places of the padded batch are in a sequence
    to_padded: Tensor  # the packed row for each place
    to_packed: Tensor  # the place of each row


def _is_usual(tensors: list[Tensor]) -> bool:
    """Whether nothing but autograd lies between these and the kernels."""
    return (
        all(is_plain(it) and it.dtype is tensors[0].dtype and it.numel() for it in tensors)
        and tensors[0].dtype in (torch.float32, torch.float64)
        and not torch.is_autocast_enabled("cpu")
        and not _torch.are_functorch_transforms_active()
        and _torch.forward_ad_level() == -1
    )


def _weights(function: Any, args: Args, batch: int) -> list[list[Any]] | None:
    """For each layer and direction, as Recurrence takes them. None leaves PyTorch to say what is wrong."""
    x, state, parameters, has_biases, depth, dropout, _, is_bidirectional = args
    states, count, width = list(tensors_in(state)), depth * (1 + is_bidirectional), x.shape[-1]
    if not _is_usual([x, *states, *parameters]) or count < 1 or len(states) != 1 + (function is torch.lstm):
        return None
    if any(it.shape[:-1] != (count, batch) for it in states) or len(parameters) % count or not 0 <= dropout <= 1:
        return None
    size, hidden, each = states[0].shape[2], states[-1].shape[2], len(parameters) // count
    rows, layers = _GATES[function] * hidden, []
    for index in range(count):
        own = list(parameters[index * each : (index + 1) * each])
        inputs = width if index <= is_bidirectional else size * (1 + is_bidirectional)
        wanted = [(rows, inputs), (rows, size), *[(rows,)] * 2 * has_biases, *[(size, hidden)] * (size != hidden)]
        if [it.shape for it in own] != wanted:
            return None
        layers.append([*own[:2], *(own[2:4] if has_biases else (None, None)), own[-1] if size != hidden else None])
    return layers


def _run_layers(function: Any, args: Args, layers: list[list[Any]], packing: Packing | None) -> tuple[Tensor, ...]:
    x, state, _, _, _, dropout, is_training, is_bidirectional = args
    states, lasts, directions = list(tensors_in(state)), [], 1 + is_bidirectional
    active = packing.active if packing else None
    for first in range(0, len(layers), directions):
        if first and dropout and is_training:
            x = torch.dropout(x, dropout, True)
        if packing:
            x = x.index_select(0, packing.to_padded).view(*packing.active.shape[:2], -1)
        outputs = []
        for index in range(first, first + directions):
            h, c = states[0][index], states[1][index] if len(states) > 1 else None
            *last, output = Recurrence.apply(function.__name__, x, *layers[index], active, index > first, h, c)
            lasts.append(last[: len(states)])
            outputs.append(output)
        x = torch.cat(outputs, 2) if is_bidirectional else outputs[0]
        if packing:
            x = x.flatten(0, 1).index_select(0, packing.to_packed)
    return x, *map(torch.stack, zip(*lasts, strict=True))


def padded_layers(function: Any, args: Args, kwargs: Kwargs) -> tuple[Tensor, ...] | None:
    """Under the dispatch mode. None if this is no usual call on a batch of equal lengths."""
    if function not in _GATES or kwargs or len(args) != 9 or type(args[3]) is not bool or args[0].ndim != 3:
        return None
    is_batch_first = args[8]
    layers = _weights(function, args[:8], args[0].shape[0 if is_batch_first else 1])
    if not layers:
        return None
    output, *state = _run_layers(
        function, (args[0].transpose(0, 1) if is_batch_first else args[0], *args[1:8]), layers, None
    )
    return output.transpose(0, 1) if is_batch_first else output, *state


# Packed sequences. Each function that a handler passes to `run.call` is one call on a path.


def _read_counts(run: Run, counts: Any) -> list[int] | None:
    """Lengths or batch sizes, if they are as PyTorch wants them."""
    if run.depth or run.is_whole or run.aside or not isinstance(counts, Tensor):
        return None
    if not is_plain(counts) or counts.dtype is not torch.int64 or counts.ndim != 1:
        return None
    values: list[int] = run.call(Tensor.tolist, (counts,), None)
    return values if values and values[-1] > 0 and values == sorted(values, reverse=True) else None


def _transposed(counts: list[int]) -> list[int]:
    """The batch sizes for these lengths, or the reverse."""
    steps = itertools.pairwise([0, *reversed(counts)])
    return [len(counts) - ended for ended, (start, end) in enumerate(steps) for _ in range(start, end)]


def _index(sizes: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """A Packing, as a plain tuple that a path can hold."""
    with Bare():
        active = (torch.arange(sizes[0], device="cpu") < torch.tensor(sizes, device="cpu")[:, None]).view(-1)
        return active.view(-1, sizes[0], 1), active.cumsum(0).sub_(1), active.nonzero().view(-1)


def packed_call(name: str, args: Args, packing: tuple[Tensor, ...]) -> Any:
    return getattr(torch, name)(*args)


def defer_packed_call(run: Run, _: Any, given: Args, kwargs: Kwargs) -> Any:
    name, args, packing = given
    function, args = getattr(torch, name), (args[0], *args[2:])
    return _run_layers(function, args, _weights(function, args, packing[0].shape[1]) or [], Packing(*packing))


def _packed_layers(run: Run, function: Any, args: Args, kwargs: Kwargs | None) -> Any:
    sizes = _read_counts(run, args[1]) if len(args) == 9 and not kwargs else None
    with _torch.DisableTorchFunction():
        fits = sizes and args[0].shape[:-1] == (sum(sizes),) and _weights(function, (args[0], *args[2:]), sizes[0])
    if not sizes or not fits:
        return run.call(function, args, kwargs)
    return run.call(packed_call, (function.__name__, args, _index(sizes)), None)


def _packed_rows(x: Tensor, is_batch_first: bool, times: Tensor, samples: Tensor) -> Tensor:
    return x[(samples, times) if is_batch_first else (times, samples)].contiguous()


def _pack(run: Run, function: Any, args: Args, kwargs: Kwargs | None) -> Any:
    lengths = None if run.is_idle or kwargs or len(args) != 3 else _read_counts(run, args[1])
    if not lengths or not is_plain(x := args[0]) or x.ndim < 2 or not x.numel():
        return run.call(function, args, kwargs)
    if x.shape[not args[2]] != len(lengths) or x.shape[bool(args[2])] < lengths[0]:
        return run.call(function, args, kwargs)
    sizes = _transposed(lengths)
    with Bare():
        places, batch_sizes = _index(sizes)[2], torch.tensor(sizes, device="cpu")
        indices = places // len(lengths), places % len(lengths)
    return run.call(_packed_rows, (x, bool(args[2]), *indices), None), batch_sizes


def _padded_rows(data: Tensor, active: Tensor, to_padded: Tensor, padding: float, is_batch_first: bool) -> Tensor:
    rows = data.index_select(0, to_padded).masked_fill(~active.view(-1, *[1] * (data.ndim - 1)), padding)
    padded = rows.view(*active.shape[:2], *data.shape[1:])
    return padded.transpose(0, 1) if is_batch_first else padded


def _pad(run: Run, function: Any, args: Args, kwargs: Kwargs | None) -> Any:
    sizes = None if run.is_idle or kwargs or len(args) != 5 else _read_counts(run, args[1])
    if not sizes or not is_plain(args[0]) or args[0].shape[:1] != (sum(sizes),) or 0 < args[4] < len(sizes):
        return run.call(function, args, kwargs)
    data, _, is_batch_first, padding, length = args
    active, to_padded, _ = _index(sizes + [0] * (length - len(sizes)))
    with Bare():
        lengths = torch.tensor(_transposed(sizes), device="cpu")
    return run.call(_padded_rows, (data, active, to_padded, padding, bool(is_batch_first)), None), lengths


EARLY = dict.fromkeys(_GATES, _packed_layers) | {_torch.pack_padded_sequence: _pack, _torch.pad_packed_sequence: _pad}
