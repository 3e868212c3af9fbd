"""Has whatever a step calls through torch.compile show its operators."""

import sys
import threading
from typing import Any


class _WithoutDynamo:
    """Dynamo's stance belongs to the process, so it stays changed for as long as any thread is inside."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count = 0
        self._outer: Any = None

    def __enter__(self) -> None:
        with self._lock:
            self._count += 1
            if self._outer is None and (frames := sys.modules.get("torch._dynamo.eval_frame")):
                self._outer, frames._stance = frames._stance, frames.DynamoStance("force_eager")  # type: ignore[attr-defined]

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._count -= 1
            if not self._count and self._outer is not None:
                sys.modules["torch._dynamo.eval_frame"]._stance, self._outer = self._outer, None  # type: ignore[attr-defined]


without_dynamo = _WithoutDynamo()
