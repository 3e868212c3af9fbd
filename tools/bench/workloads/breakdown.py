"""Shows where the time of each workload's compiled step goes.

usage: python breakdown.py NAME ...
"""

import sys
import time

import stepjit
from workloads import WORKLOADS


def main() -> None:
    for name in sys.argv[1:] or WORKLOADS:
        work = WORKLOADS[name]()
        step = stepjit.jit(work.step, work.model, work.optimizer)
        times: list[float] = []
        while len(times) < 9 or (sum(times[2:]) < 0.3 and len(times) < 5000):
            start = time.perf_counter()
            step(*work.batch)
            times.append(time.perf_counter() - start)
        print(f"{name}: first two steps {sum(times[:2]):.2f} s, fastest {1e3 * min(times):.4f} ms")
        print(step.explain(profile=True).partition("  profile:\n")[2].partition("recompile reasons:")[0])


if __name__ == "__main__":
    main()
