"""The operations that compiled code leaves to PyTorch."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._dispatcher import Bare
from .._tape import Operation, Slot, paired


class Fallback:
    """Runs one operation in PyTorch for compiled code, which passes the operands and then the outputs to fill.

    The outputs are the operation's results, and then the new contents of each tensor that it writes to.
    """

    def __init__(self, operation: Operation, operands: list[Slot], on_call: Callable[[str], None]) -> None:
        self.operation, self.operands, self.on_call = operation, operands, on_call

    def __call__(self, *values: Any) -> bool:
        """Gives False if the results are not like the recorded ones."""
        operation = self.operation
        self.on_call(operation.name)
        with Bare():
            given, outputs = dict(zip(self.operands, values, strict=False)), list(values[len(self.operands) :])
            for slot in reversed(operation.writes):
                given[slot] = outputs.pop().copy_(given[slot])
            for (_, result), output in zip(
                paired(operation.results, operation.run(given.__getitem__)), outputs, strict=True
            ):
                if not isinstance(result, Tensor) or (result.shape, result.dtype) != (output.shape, output.dtype):
                    return False
                output.copy_(result)
        return True
