"""The memory that a compiled step plans, against the most that eager mode's tensors hold at once.

usage: python memory.py [NAME ...]    (by default gpt and resnet)

Both figures count gradients and all that lives only within a step. Parameters, the optimizer's state and the batch are
the same for both, and are given apart.
"""

import re
import subprocess
import sys
import weakref
from collections.abc import Iterable
from os import environ
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from workloads import WORKLOADS, Workload


class Census(TorchDispatchMode):
    """Follows the storages that operators make. What an operator frees before it returns is not seen."""

    def __init__(self) -> None:
        super().__init__()
        self.living: dict[int, int] = {}
        self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = {x.untyped_storage().data_ptr() for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)}
        result = func(*args, **(kwargs or {}))
        for storage in (x.untyped_storage() for x in tree_leaves(result) if isinstance(x, Tensor)):
            address = storage.data_ptr()
            if address not in given and address not in self.living:
                self.living[address] = storage.nbytes()
                weakref.finalize(storage, self.living.pop, address)
        self.peak = max(self.peak, sum(self.living.values()))
        return result


def bytes_of(tensors: Iterable[object]) -> int:
    return sum(x.nbytes for x in tensors if isinstance(x, Tensor))


def eager_peak(work: Workload) -> int:
    work.step(*work.batch)  # which makes the optimizer's state
    with Census() as census:
        work.step(*work.batch)
    return census.peak


def workspace(name: str, times: int = 1) -> int:
    """For so many times the batch, from the plan's heading. The threads' scratch is left out, as eager mode's is."""
    program = (
        f"import stepjit, workloads; w = workloads.WORKLOADS[{name!r}]();"
        f"stepjit.jit(w.step, w.model, w.optimizer)(*workloads.repeated({name!r}, w.batch, {times}))"
    )
    settings = environ | {"STEPJIT_LOG": "plan", "STEPJIT_CACHE_DIR": ""}
    log = subprocess.run(
        [sys.executable, "-B", "-c", program], cwd=sys.path[0], env=settings, capture_output=True, text=True, check=True
    ).stderr
    return max(int(count) for count in re.findall(r"(\d+) bytes in \d+ regions", log))


def main() -> None:
    for name in sys.argv[1:] or ("gpt", "resnet"):
        work = WORKLOADS[name]()
        eager = eager_peak(work)
        planned = workspace(name) + bytes_of(parameter.grad for parameter in work.model.parameters())
        state = bytes_of(tree_leaves((work.model.state_dict(), list(work.optimizer.state.values()), work.batch)))
        print(
            f"{name}: {planned / 1e6:.1f} MB planned, {planned / eager:.0%} of eager's {eager / 1e6:.1f} MB; "
            f"{(planned + state) / (eager + state):.0%} with the {state / 1e6:.1f} MB that both keep"
        )


if __name__ == "__main__":
    main()
