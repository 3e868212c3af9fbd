"""Runs checks in forked processes, so that a crash or a hang is counted and the rest go on."""

import collections
import multiprocessing
import signal
import time
from typing import NamedTuple

import torch

# A deadlock takes no CPU time. It is told from a busy machine by lasting this many times a check's allowance.
PATIENCE = 6


class Outcome(NamedTuple):
    verdict: str
    cause: str = ""
    seconds: float = 0.0  # of CPU time


def work_through(check, items, seconds, sender):
    torch.set_num_threads(1)  # OpenMP does not survive a fork
    for item in items:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        start = time.process_time()
        sender.send(Outcome(*check(item), time.process_time() - start))


def receive(receiver, worker, seconds):
    if not receiver.poll(PATIENCE * seconds):
        return Outcome("crashed", "it hangs")
    try:
        return receiver.recv()
    except EOFError:
        worker.join()
        return Outcome("crashed", f"exit status {worker.exitcode}")


def outcomes(check, items, seconds, batch=200):
    """Yields each item with the Outcome of `check(item)`, which gives a verdict and its cause.

    A check may take `seconds` of CPU time. One process serves `batch` items, or fewer if it crashes.
    """
    waiting = collections.deque(items)
    while waiting:
        share = list(waiting)[:batch]
        receiver, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(
            target=work_through, args=(check, share, seconds, sender), daemon=True
        )
        worker.start()
        sender.close()
        try:
            for _ in share:
                outcome = receive(receiver, worker, seconds)
                yield waiting.popleft(), outcome
                if outcome.verdict == "crashed":
                    break
        finally:
            worker.kill()
            worker.join()
            receiver.close()
