"""The runs that are under way, one a thread at most, and how one makes way for another."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from torch import Tensor

from .._native import is_plain
from .._tensors import storage_of

if TYPE_CHECKING:
    from .._automatic.watcher import Watcher
    from .run import Run

_POLL_SECONDS = 0.01

runs: dict[int, Run] = {}  # by thread
watchers: dict[int, Watcher] = {}  # likewise; each is among the runs only while it is on a stretch
_awaited: dict[int, int] = {}  # for each thread that waits for a run's lock, the thread of that run


def current_run() -> Run | None:
    return runs.get(threading.get_ident())


def current_watcher() -> Watcher | None:
    return watchers.get(threading.get_ident())


def make_way(tensors: Iterable[Tensor], writes: bool) -> None:
    """Has the runs of other threads finish whatever must come before this use of `tensors`."""
    own = threading.get_ident()
    if len(runs) > (own in runs):
        storages = {storage_of(tensor) for tensor in tensors if is_plain(tensor)}
        for thread, run in list(runs.items()):
            if thread != own and not run.lock._is_owned() and run.involves(storages) and _acquire(run, own):
                try:
                    run.make_way(storages, writes)
                finally:
                    run.lock.release()


def _acquire(run: Run, own: int) -> bool:
    """Gives up if the run's thread is in turn waiting for this one. Their uses are then in no order anyway."""
    _awaited[own] = run.thread
    try:
        while not run.lock.acquire(timeout=_POLL_SECONDS):
            chain = [own]
            while (thread := _awaited.get(chain[-1])) is not None and thread not in chain:
                chain.append(thread)
            if thread == own:
                return False
        return True
    finally:
        del _awaited[own]
