"""Has whatever a step calls through torch.compile show its operators."""

import threading
from typing import Any

from .. import _torch


class _WithoutDynamo:
    """Dynamo's stance belongs to the process, so it stays changed for as long as any thread is inside."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count = 0
        self._outer: Any = None

    def __enter__(self) -> None:
        with self._lock:
            self._count += 1
            self._outer = self._outer or _torch.swap_dynamo_stance()

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._count -= 1
            if not self._count and self._outer is not None:
                _torch.swap_dynamo_stance(self._outer)
                self._outer = None


without_dynamo = _WithoutDynamo()
