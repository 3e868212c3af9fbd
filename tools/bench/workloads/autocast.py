"""A step under bf16 autocast, against the same in f32. Its losses must follow eager mode's under autocast.

usage: python autocast.py [NAME ...]    (by default gpt)
"""

import sys
from collections.abc import Callable
from functools import partial

import stepjit
import torch
from timing import fastest
from workloads import WORKLOADS, Workload

CHECKED_STEPS = 2


def in_bf16(name: str) -> Workload:
    work = WORKLOADS[name]()
    work.loss = torch.autocast("cpu", torch.bfloat16)(work.loss)
    return work


def compiled(work: Workload) -> Callable[..., torch.Tensor]:
    return stepjit.jit(work.step, work.model, work.optimizer, strict=True)


def loss_error(name: str) -> float:
    """On one sample, since eager mode is very slow in bf16 on a CPU without instructions for it."""
    step, eager = compiled(in_bf16(name)), in_bf16(name)
    batch = [x[:1] for x in eager.batch]
    return max(abs(float(step(*batch) / eager.step(*batch)) - 1) for _ in range(CHECKED_STEPS))


def main() -> None:
    for name in sys.argv[1:] or ("gpt",):
        error = loss_error(name)
        if not error <= 5e-3:
            sys.exit(f"{name}: the losses differ from eager mode's by {error:.2%}")
        steps = [partial(compiled(work), *work.batch) for work in (in_bf16(name), WORKLOADS[name]())]
        half, single = fastest(steps, trials=9)
        print(f"{name}: bf16 {1e3 * half:.3g} ms, f32 {1e3 * single:.3g} ms; losses within {error:.1e} of eager mode's")


if __name__ == "__main__":
    main()
