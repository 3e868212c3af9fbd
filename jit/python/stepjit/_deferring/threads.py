"""The runs that are under way, one a thread at most, and how one makes way for another."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from torch import Tensor

from .._native import is_plain
from .._tensors import storage_of

if TYPE_CHECKING:
    from .run import Run

runs: dict[int, Run] = {}  # by thread


def current_run() -> Run | None:
    return runs.get(threading.get_ident())


def make_way(tensors: Iterable[Tensor], writes: bool) -> None:
    """Has the runs of other threads finish whatever must come before this use of `tensors`."""
    if len(runs) > (threading.get_ident() in runs):
        storages = {storage_of(tensor) for tensor in tensors if is_plain(tensor)}
        for thread, run in list(runs.items()):
            if storages and thread != threading.get_ident():
                run.make_way(storages, writes)
