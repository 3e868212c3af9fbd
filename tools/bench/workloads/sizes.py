"""What a step costs when its sizes are symbolic, and when its batch is ten times as large.

usage: python sizes.py [NAME ...] [--trials N] [--only dynamic|tenfold]
"""

import argparse
from collections.abc import Callable
from functools import partial

import stepjit
from memory import workspace
from timing import fastest
from torch import Tensor
from workloads import BATCH_DIMS, WORKLOADS, Workload, repeated

Batch = tuple[Tensor, ...]

# For each input, the dimension that holds the sequence.
SEQUENCE_DIMS = {"gpt": (1, 1)}


def shortened(batch: Batch, dims: tuple[int, ...]) -> Batch:
    return tuple(x.narrow(dim, 0, x.shape[dim] * 3 // 4).contiguous() for x, dim in zip(batch, dims, strict=True))


def compiled_for(work: Workload, *batches: Batch) -> Callable[[], object]:
    """A step that has seen these in turn, to be called on the last. Sizes that differ among them are symbolic."""
    step = stepjit.jit(work.step, work.model, work.optimizer)
    for batch in batches:
        step(*batch)
    return partial(step, *batches[-1])


def report_dynamic(name: str, trials: int) -> None:
    work = WORKLOADS[name]()
    work.step(*work.batch)  # which makes the optimizer's state
    variants = {"batch": BATCH_DIMS[name]} | ({"sequence": SEQUENCE_DIMS[name]} if name in SEQUENCE_DIMS else {})
    steps = [compiled_for(work, shortened(work.batch, dims), work.batch) for dims in variants.values()]
    static, *times = fastest([compiled_for(work, work.batch), *steps], trials)
    for size, time in zip(variants, times, strict=True):
        print(f"{name}: dynamic {size} {time / static - 1:+.1%} on the static {1e3 * static:.3g} ms", flush=True)


def report_tenfold(name: str, trials: int) -> None:
    work = WORKLOADS[name]()
    work.step(*work.batch)
    steps = [compiled_for(work, batch) for batch in (work.batch, repeated(name, work.batch, 10))]
    usual, large = fastest(steps, trials)
    memory = workspace(name)
    print(
        f"{name}: ten times the batch takes {large / usual:.1f} times {1e3 * usual:.3g} ms, "
        f"and {workspace(name, 10) / memory:.1f} times {memory / 1e6:.1f} MB of workspace",
        flush=True,
    )


def main() -> None:
    reports = {"dynamic": report_dynamic, "tenfold": report_tenfold}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(BATCH_DIMS)}")
    parser.add_argument("--trials", type=int, default=9)
    parser.add_argument("--only", choices=reports)
    args = parser.parse_args()
    if unknown := set(args.names) - set(BATCH_DIMS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))} here")
    for name in args.names or BATCH_DIMS:
        for report in [reports[args.only]] if args.only else reports.values():
            report(name, args.trials)


if __name__ == "__main__":
    main()
