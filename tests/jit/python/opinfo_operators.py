"""PyTorch's database of operators and sample inputs, as steps that go forward and backward."""

import functools

import torch
from opinfo_oracle import Entry, attempt, copied, differentiable, weights_for
from torch.testing._internal import common_methods_invocations

DTYPES = {"f32": torch.float32, "i64": torch.int64, "c64": torch.complex64}

# The database seeds the generator inside its random entries and then restores it, which would hide how far it moves.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def forward_and_backward(op, weights):
    """`weights` are made by the eager run, which comes first, so that there is less to compile."""

    def function(first, args, kwargs):
        result = op(first, *args, **kwargs)
        inputs, outputs = differentiable((first, args, kwargs)), differentiable(result)
        if not inputs or not outputs:
            return result, ()
        key = tuple((output.dtype, output.shape) for output in outputs)
        if key not in weights:
            weights[key] = [weights_for(output) for output in outputs]
        return result, torch.autograd.grad(outputs, inputs, weights[key], allow_unused=True)

    return function


def arguments_of(op, sample):
    if (
        op.name in ("topk", "kthvalue", "mode") and not sample.input.is_floating_point()
    ):  # which of equals is unspecified
        sample.input = torch.randperm(sample.input.numel()).view(sample.input.shape)
    return sample.input, sample.args, sample.kwargs


def calls(op, sample, twin, weights, jit, widen):
    """The twin comes in the steady state. Its other data shows whatever was taken from the sample for a constant."""
    step = jit(forward_and_backward(op, weights))
    for original in (sample, sample, sample, twin, sample):
        arguments = copied(original, widen)
        yield attempt(step, *arguments), arguments


def scenarios(op, dtype):
    is_differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=is_differentiable))
    torch.manual_seed(1)
    twins = list(op.sample_inputs("cpu", dtype, requires_grad=is_differentiable, set_seed=False))
    return [
        functools.partial(calls, op, arguments_of(op, sample), arguments_of(op, twins[index % len(twins)]), {})
        for index, sample in enumerate(samples)
    ]


def entries():
    return [
        Entry(
            op.full_name,
            label,
            functools.partial(scenarios, op, dtype),
            not getattr(op, "has_nondeterministic_output", "empty" in op.name),  # PyTorch 2.10 has no such mark
        )
        for op in common_methods_invocations.op_db
        for label, dtype in DTYPES.items()
        if op.supports_dtype(dtype, "cpu")
    ]
