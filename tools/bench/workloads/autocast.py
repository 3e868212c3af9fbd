"""A step under bf16 autocast, against the same in f32. Its losses must follow eager mode's under autocast.

usage: python autocast.py [NAME ...]    (by default gpt)
"""

import sys
from functools import partial

import stepjit
import torch
from timing import fastest
from workloads import WORKLOADS, Workload

CHECKED_STEPS = 3


def in_bf16(name: str) -> Workload:
    work = WORKLOADS[name]()
    work.loss = torch.autocast("cpu", torch.bfloat16)(work.loss)
    return work


def main() -> None:
    for name in sys.argv[1:] or ("gpt",):
        steps = [
            partial(stepjit.jit(work.step, work.model, work.optimizer, strict=True), *work.batch)
            for work in (in_bf16(name), WORKLOADS[name]())
        ]
        eager = in_bf16(name)
        error = max(abs(float(steps[0]() / eager.step(*eager.batch)) - 1) for _ in range(CHECKED_STEPS))
        if not error <= 5e-3:
            sys.exit(f"{name}: the losses differ from eager mode's by {error:.2%}")
        half, single = fastest(steps, trials=9)
        print(f"{name}: bf16 {1e3 * half:.3g} ms, f32 {1e3 * single:.3g} ms; losses within {error:.1e} of eager mode's")


if __name__ == "__main__":
    main()
