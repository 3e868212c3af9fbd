"""Times workloads on DistributedDataParallel, under stepjit and in eager mode.

usage: python data_parallel.py [NAME ...] [--rounds N]

Two ranks talk over loopback, each with one thread. The engines take turns, and the best round's median on rank 0 is
kept. `exchange` is one all-reduce of the step's bytes by itself.
"""

import argparse
import datetime
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import stepjit
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.multiprocessing.spawn import spawn
from workloads import WORKLOADS, Workload

RANKS = 2
CHECKED_STEPS = 3


class Objective(nn.Module):
    """A workload's loss as the forward pass that DistributedDataParallel wraps."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.model, self.loss = work.model, work.loss

    def forward(self, *batch: Tensor) -> Tensor:
        return self.loss(*batch)


def replica_step(name: str, is_compiled: bool) -> Callable[[], Tensor]:
    work = WORKLOADS[name]()
    work.loss = replica = nn.parallel.DistributedDataParallel(Objective(work))
    batch = (work.batch[0].roll(dist.get_rank(), 0), *work.batch[1:])
    step = stepjit.jit(work.step, replica, work.optimizer, strict=True) if is_compiled else work.step
    return lambda: step(*batch)


def seconds_of(function: Callable[[], object], count: int) -> float:
    dist.barrier()
    times = []
    for _ in range(count):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(name: str, rounds: int) -> str:
    ours, eager = replica_step(name, True), replica_step(name, False)
    for _ in range(CHECKED_STEPS):
        torch.testing.assert_close(ours(), eager(), rtol=5e-3, atol=1e-5)
    gradients = torch.zeros(sum(p.numel() for p in WORKLOADS[name]().model.parameters()))
    count = torch.tensor(max(3, int(0.4 / seconds_of(eager, 1))))
    dist.broadcast(count, 0)
    timed = (ours, eager, lambda: dist.all_reduce(gradients))
    medians = [[seconds_of(function, int(count)) for function in timed] for _ in range(rounds)]
    a, b, exchange = (1e3 * min(column) for column in zip(*medians, strict=True))
    return (
        f"{name:8} stepjit {a:.2f} ms | eager {b:.2f} ms | ratio {a / b:.2f} | "
        f"exchange of {gradients.nbytes / 1e6:.2f} MB {exchange:.2f} ms"
    )


def run_rank(rank: int, store: str, names: list[str], rounds: int) -> None:
    dist.init_process_group("gloo", f"file://{store}", datetime.timedelta(minutes=5), world_size=RANKS, rank=rank)
    for name in names:
        line = compare(name, rounds)
        if rank == 0:
            print(line, flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=["mlp", "gpt"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as folder:
        spawn(run_rank, (f"{folder}/store", args.names, args.rounds), RANKS)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    main()
