"""Holds stepjit.jit to PyTorch's own database of operators and sample inputs, forward and backward.

usage: tools/dev opinfo [NAME ...] [--samples N] [--part K/N] [--log FILE]

An entry is *native* if all of its samples compile whole, *fallback* if some operator runs in PyTorch, *refused* if a
sample raises stepjit.UnsupportedError, and otherwise *wrong* or *crashed*. The exit status is 1 if any is one of the
last two, or if a run of all entries finds less than 70% of those in f32 native.
"""

import argparse
import collections
import gc
import json
import multiprocessing
import random
import signal
import sys
import time
import warnings
from pathlib import Path

import stepjit
import torch
from torch.testing._internal import common_methods_invocations
from torch.utils._pytree import tree_leaves, tree_map_only

DTYPES = {"f32": torch.float32, "i64": torch.int64}
VERDICTS = ("native", "fallback", "refused", "wrong", "crashed")
SECONDS_AN_ENTRY = 900  # of CPU time, which a busy machine does not stretch
LEAST_NATIVE = 0.7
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
    seeds = []  # made by the eager run, which comes first, so that there is less to compile

    def function(first, args, kwargs):
        result = op(first, *args, **kwargs)
        inputs = [x for x in tree_leaves((first, args, kwargs)) if isinstance(x, torch.Tensor) and x.requires_grad]
        outputs = [y for y in tree_leaves(result) if isinstance(y, torch.Tensor) and y.requires_grad]
        if not inputs or not outputs:
            return result, ()
        if [seed.shape for seed in seeds] != [y.shape for y in outputs]:
            seeds[:] = ((torch.arange(y.numel()) % 5 - 1.5).view(y.shape).to(y.dtype) for y in outputs)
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


def arguments_of(op, sample):
    if op.name in ("topk", "kthvalue") and not sample.input.is_floating_point():  # which of equals is unspecified
        sample.input = torch.randperm(sample.input.numel()).view(sample.input.shape)
    return sample.input, sample.args, sample.kwargs


def check_call(op, step, arguments):
    """Raises unless the call agrees with eager mode. Gives False if that refuses it."""
    ours, theirs, state = copied(arguments), copied(arguments), torch.get_rng_state()
    try:
        expected = step.__wrapped__(*theirs)
    except Exception:  # the database has samples that it cannot differentiate
        return False
    compares_values = torch.equal(state, torch.get_rng_state()) and not op.has_nondeterministic_output
    compare((step(*ours), ours), (expected, theirs), compares_values, lambda: exact_result(op, arguments))
    return True


def check_sample(op, sample, twin):
    """The twin has other data, which shows whatever the recording has taken from the first for a constant."""
    step = stepjit.jit(forward_and_backward(op))
    if not check_call(op, step, arguments_of(op, sample)):
        return
    check_call(op, step, arguments_of(op, twin))
    if not any(entry.calls for entry in step._entries):
        raise stepjit.UnsupportedError("it only ever ran eagerly")


def exact_result(op, arguments):
    wide = copied(arguments, widen=True)
    return forward_and_backward(op)(*wide), wide


def check_entry(op, label, limit):
    """Gives the verdict and its cause."""
    dtype = DTYPES[label]
    is_differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=is_differentiable))
    torch.manual_seed(1)
    twins = list(op.sample_inputs("cpu", dtype, requires_grad=is_differentiable, set_seed=False))
    chosen = sorted(random.Random(0).sample(range(len(samples)), min(limit or len(samples), len(samples))))
    verdict, cause = "native", ""
    for index in chosen:
        before = stepjit.stats().fallbacks
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                check_sample(op, samples[index], twins[index % len(twins)])
        except stepjit.UnsupportedError as error:
            verdict, cause = "refused", f"sample {index}: {error}"
        except Exception as error:
            return "wrong", f"sample {index}: {type(error).__name__}: {error}"
        added = collections.Counter(stepjit.stats().fallbacks) - collections.Counter(before)
        if added and verdict == "native":
            verdict, cause = "fallback", ", ".join(added)
    return verdict, cause


def work_through(waiting, limit, sender):
    for op, label in waiting:
        signal.setitimer(signal.ITIMER_PROF, SECONDS_AN_ENTRY)
        start = time.process_time()
        sender.send((*check_entry(op, label, limit), time.process_time() - start))


def check_entries(waiting, limit):
    """Yields each entry's outcome. They run in another process, so that a crash is counted and the rest go on."""
    waiting = collections.deque(waiting)
    while waiting:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(
            target=work_through, args=(waiting, limit, sender), daemon=True
        )
        worker.start()
        sender.close()
        while waiting and not receiver.closed:
            op, label = waiting.popleft()
            try:
                verdict, cause, seconds = receiver.recv()
            except EOFError:
                receiver.close()
                worker.join()
                verdict, cause, seconds = "crashed", f"exit status {worker.exitcode}", 0
            yield {"name": op.full_name, "dtype": label, "verdict": verdict, "cause": cause, "seconds": seconds}
        worker.join()


def summarise(outcomes, is_whole):
    """Prints the counts, and gives whether they pass."""
    passes = True
    for label in DTYPES:
        counts = collections.Counter(outcome["verdict"] for outcome in outcomes if outcome["dtype"] == label)
        share = counts["native"] / max(counts.total(), 1)
        listed = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)
        print(f"{label}: {counts.total()} entries: {listed}; {share:.1%} native")
        passes &= not counts["wrong"] and not counts["crashed"]
        passes &= share >= LEAST_NATIVE or label != "f32" or not is_whole
    print(f"{sum(outcome['seconds'] for outcome in outcomes):.0f} s of CPU time")
    return passes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="only these entries")
    parser.add_argument("--samples", type=int, help="at most this many an entry, chosen with a fixed seed")
    parser.add_argument("--part", default="1/1", help="every Nth entry, from the Kth")
    parser.add_argument("--log", type=Path, help="keeps each outcome as a line of JSON; those in it are not run again")
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    known = {op.full_name for op, _ in entries()}
    for name in set(options.names) - known:
        parser.error(f"the database has no entry {name}")
    chosen = [(op, label) for op, label in entries()[part - 1 :: parts] if op.full_name in (options.names or known)]
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    outcomes = {(outcome["name"], outcome["dtype"]): outcome for outcome in map(json.loads, lines)}

    torch.set_num_threads(1)  # OpenMP does not survive a fork
    gc.freeze()  # or each collection would walk the database
    waiting = [(op, label) for op, label in chosen if (op.full_name, label) not in outcomes]
    for outcome in check_entries(waiting, options.samples):
        outcomes[outcome["name"], outcome["dtype"]] = outcome
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(outcome), file=log)
        if outcome["verdict"] != "native":
            cause = " ".join(outcome["cause"].split())
            print(f"{outcome['verdict']:8} {outcome['name']} {outcome['dtype']}: {cause:.300}", flush=True)
    return not summarise([outcomes[op.full_name, label] for op, label in chosen], len(chosen) == len(entries()))


if __name__ == "__main__":
    sys.exit(main())
