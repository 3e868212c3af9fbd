"""Holds stepjit.jit to PyTorch's own database of operators and sample inputs, forward and backward.

usage: tools/dev python tests/tools/python/opinfo.py [NAME ...] [--samples N] [--part K/N] [--json FILE]

Each entry runs in a process of its own, so that a crash is counted. It is *native* if all of its samples compile
whole, *fallback* if some operator runs in PyTorch, *refused* if a sample raises stepjit.Unsupported, and
otherwise *wrong* or *crashed*. The exit status is 1 if any is one of the last two.
"""

import argparse
import collections
import json
import multiprocessing
import random
import sys
import warnings
from pathlib import Path

import stepjit
import torch
from torch.testing._internal import common_methods_invocations
from torch.utils._pytree import tree_leaves, tree_map_only

DTYPES = {"f32": torch.float32, "i64": torch.int64}
VERDICTS = ("native", "fallback", "refused", "wrong", "crashed")
SECONDS_AN_ENTRY = 300
RTOL, ATOL = 1e-4, 1e-5


# The database seeds the generator inside its random entries, which a compiled step may not do.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def entries():
    op_db = common_methods_invocations.op_db
    return [(op, label) for op in op_db for label, dtype in DTYPES.items() if op.supports_dtype(dtype, "cpu")]


def copied(value, widen=False):
    def copy(tensor):
        if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg():
            return tensor
        if widen and tensor.dtype is torch.float32:
            return tensor.detach().double().requires_grad_(tensor.requires_grad)
        storage = tensor.untyped_storage().clone()
        same = tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        return same.requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, copy, value)


def forward_and_backward(op):
    def function(first, args, kwargs):
        result = op(first, *args, **kwargs)
        inputs = [x for x in tree_leaves((first, args, kwargs)) if isinstance(x, torch.Tensor) and x.requires_grad]
        outputs = [y for y in tree_leaves(result) if isinstance(y, torch.Tensor) and y.requires_grad]
        if not inputs or not outputs:
            return result, ()
        seeds = [(torch.arange(y.numel()) % 5 - 1.5).view(y.shape).to(y.dtype) for y in outputs]
        return result, torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)

    return function


def compare(actual, expected, compares_values, find_exact):
    """Beyond the tolerance, a result is still right if it is about as near to float64's as eager's is."""
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if not compares_values:
            assert not isinstance(theirs, torch.Tensor) or (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        elif not isinstance(theirs, torch.Tensor | float):
            assert ours == theirs, f"{ours} is not {theirs}"
        else:
            try:
                torch.testing.assert_close(ours, theirs, rtol=RTOL, atol=ATOL, equal_nan=True)
            except AssertionError as error:
                if not is_as_accurate(ours, theirs, find_exact, index):
                    raise AssertionError(f"value {index}: {error}") from None


def is_as_accurate(ours, theirs, find_exact, index):
    if not isinstance(theirs, torch.Tensor) or (ours.dtype, ours.shape) != (torch.float32, theirs.shape):
        return False
    exact = tree_leaves(find_exact())[index]
    differs = ~torch.isclose(ours, theirs, RTOL, ATOL, equal_nan=True)
    eager_error = (theirs - exact).nan_to_num(0, 0, 0).abs().max()
    return bool(((ours - exact).abs()[differs] <= 2 * eager_error).all())


def check_sample(op, sample):
    """Raises unless two calls agree with eager mode. The second has only the compiled code."""
    if op.name in ("topk", "kthvalue") and not sample.input.is_floating_point():  # which of equals is unspecified
        sample.input = torch.randperm(sample.input.numel()).view(sample.input.shape)
    function, arguments = forward_and_backward(op), (sample.input, sample.args, sample.kwargs)
    theirs, state = copied(arguments), torch.get_rng_state()
    try:
        expected = function(*theirs)
    except Exception:  # the database has samples that eager mode cannot differentiate
        return
    compares_values = torch.equal(state, torch.get_rng_state()) and not op.has_nondeterministic_output
    step = stepjit.jit(function)
    for _ in range(2):
        ours = copied(arguments)
        compare((step(*ours), ours), (expected, theirs), compares_values, lambda: exact_result(function, arguments))
    if not any(entry.calls for entry in step._entries):
        raise stepjit.Unsupported("it only ever ran eagerly")


def exact_result(function, arguments):
    wide = copied(arguments, widen=True)
    return function(*wide), wide


def check_entry(op, label, limit):
    """Gives the verdict and its cause."""
    dtype = DTYPES[label]
    is_differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=is_differentiable))
    chosen = sorted(random.Random(0).sample(range(len(samples)), min(limit or len(samples), len(samples))))
    verdict, cause = "native", ""
    for index in chosen:
        before = stepjit.stats().fallbacks
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                check_sample(op, samples[index])
        except stepjit.Unsupported as error:
            verdict, cause = "refused", f"sample {index}: {error}"
        except Exception as error:
            return "wrong", f"sample {index}: {type(error).__name__}: {error}"
        added = collections.Counter(stepjit.stats().fallbacks) - collections.Counter(before)
        if added and verdict == "native":
            verdict, cause = "fallback", ", ".join(added)
    return verdict, cause


def in_own_process(op, label, limit):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=lambda: sender.send(check_entry(op, label, limit)))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(SECONDS_AN_ENTRY) else ("crashed", "it took too long")
    except EOFError:
        process.join()
        return "crashed", f"exit status {process.exitcode}"
    finally:
        process.kill()
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="only these entries")
    parser.add_argument("--samples", type=int, help="at most this many an entry, chosen with a fixed seed")
    parser.add_argument("--part", default="1/1", help="every Nth entry, from the Kth")
    parser.add_argument("--json", type=Path, help="where to write each entry's verdict")
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    torch.set_num_threads(1)  # OpenMP does not survive a fork
    check_entry(*next(entry for entry in entries() if entry[0].name == "add"), 1)  # so that children start warm

    results = {label: {} for label in DTYPES}
    for op, label in entries()[part - 1 :: parts]:
        if not options.names or op.full_name in options.names:
            verdict, cause = results[label][op.full_name] = in_own_process(op, label, options.samples)
            if verdict != "native":
                print(f"{verdict:8} {op.full_name} {label}: {' '.join(cause.split())[:300]}", flush=True)
    totals = {label: collections.Counter(verdict for verdict, _ in found.values()) for label, found in results.items()}
    for label, counts in totals.items():
        print(f"{label}: {counts.total()} entries:", ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    return any(counts["wrong"] or counts["crashed"] for counts in totals.values())


if __name__ == "__main__":
    sys.exit(main())
