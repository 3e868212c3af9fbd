"""The operations that compiled code leaves to PyTorch."""

from typing import Any

import torch
from torch import Tensor

from .._tape import Exactly, Operation, Slot, fill, paired


class Fallback:
    """Runs one operation in PyTorch for compiled code, which passes the operands and then the outputs to fill.

    The outputs are the operation's results, and then the new contents of each tensor that it writes to.
    """

    def __init__(self, operation: Operation, operands: list[Slot], complex_slots: set[Slot], is_seeded: bool) -> None:
        self.operation, self.operands = operation, operands
        self.complex_slots, self.is_seeded = complex_slots, is_seeded

    def __call__(self, *values: Any) -> bool:
        """Gives False if the results are not like the recorded ones."""
        operation = self.operation
        given = {slot: self._as_recorded(slot, value) for slot, value in zip(self.operands, values, strict=False)}
        outputs = list(values[len(self.operands) + self.is_seeded :])
        for slot in reversed(operation.writes):
            given[slot] = self._as_recorded(slot, outputs.pop()).copy_(given[slot])
        args = fill(operation.args, given.__getitem__)
        kwargs = {name: fill(value, given.__getitem__) for name, value in operation.kwargs}
        with torch._C._DisableAutocast(), torch.random.fork_rng(devices=(), enabled=self.is_seeded):
            if self.is_seeded:
                seed, draws = values[len(self.operands)].tolist()
                torch.default_generator.manual_seed(seed ^ draws)
            results = operation.overload(*args, **kwargs)
        for expected, result in paired(operation.results, results):
            if isinstance(expected, Exactly):
                if result != expected.value:
                    return False
                continue
            output = self._as_recorded(expected, outputs.pop(0))
            if not isinstance(result, Tensor) or (result.shape, result.dtype) != (output.shape, output.dtype):
                return False
            output.copy_(result)
        return True

    def _as_recorded(self, slot: Slot, value: Any) -> Any:
        return torch.view_as_complex(value) if slot in self.complex_slots else value
