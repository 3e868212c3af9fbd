"""Records operators that the library has in place of one that it lacks.

An in-place or `out=` form becomes the functional one and a copy. Any other goes through PyTorch's decomposition,
which is kept only if it gives what PyTorch's own kernel does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from .._state.tensors import tensors_in, window_of
from .._tape import ADOPT, Operation, Slot
from .operators import Operator, aten, decomposition_of, functional_form

if TYPE_CHECKING:
    from .recorder import Recorder


class _Undecomposable(Exception):
    pass


def _agree(a: Tensor, b: Tensor) -> bool:
    """PyTorch's decompositions do not all round or treat edge cases as its kernels do."""
    if not a.is_floating_point():
        return torch.equal(a, b)
    tolerance = max(1e-3, 8 * torch.finfo(a.dtype).eps)
    scale = b.nan_to_num(0, 0, 0).abs().max().item() if b.numel() else 0
    return torch.allclose(a, b, rtol=0, atol=tolerance * scale + 1e-6, equal_nan=True)


class Rewriter:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.decomposing: list[OpOverload] = []

    def rewrite(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Gives the operator's result, or NotImplemented if it is to be recorded as it is."""
        result = (self._write_by_copy if operator.written else self._decompose)(operator, args, kwargs)
        if result is NotImplemented and self.decomposing and not operator.is_native:
            raise _Undecomposable  # one fallback for the whole is better than some for its parts
        return result

    def _decompose(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder, tape = self.recorder, self.recorder.tape
        decomposition = decomposition_of(operator.overload)
        if not decomposition or operator.depends_on_data or operator.overload in self.decomposing:
            return NotImplemented
        given = {tape.root(recorder.slot_of(tensor)) for tensor in tensors_in((args, tuple(kwargs.values())))}
        length, may_diverge, error = len(tape.operations), tape.may_diverge, recorder.error
        self.decomposing.append(operator.overload)
        try:
            with recorder:
                parts = decomposition(*args, **kwargs)
            if any(operation.name == "stepjit.require" for operation in tape.operations[length:]):
                raise _Undecomposable
            result = recorder.run(operator, args, kwargs)
            is_comparable = not (operator.may_draw and recorder.randomness.after_draw()) and recorder.is_real
            if is_comparable and not all(map(_agree, tensors_in(parts), tensors_in(result))):
                raise _Undecomposable
            self._adopt(operator, parts, result, given)
        except Exception:  # a decomposition may not cover every case; PyTorch's own kernel will
            tape.truncate(length)
            tape.may_diverge, recorder.error = may_diverge, error
            return NotImplemented
        finally:
            self.decomposing.pop()
        return result

    def _adopt(self, operator: Operator, parts: Any, result: Any, taken: set[Slot]) -> None:
        """Lets the results of a decomposition stand for those of the operator, with their layout and aliasing."""
        recorder, tape = self.recorder, self.recorder.tape
        if isinstance(result, list | tuple):
            for part, item in zip(parts, result, strict=True):
                self._adopt(operator, part, item, taken)
        elif result is not None:
            if (parts.dtype, parts.shape) != (result.dtype, result.shape):
                raise _Undecomposable
            slot = recorder.slot_of(parts)
            if operator.is_view:
                if window_of(parts) != window_of(result) or parts.untyped_storage() is not result.untyped_storage():
                    raise _Undecomposable
            elif tape.root(slot) in taken or parts.nbytes != parts.untyped_storage().nbytes():
                slot = tape.call("aten.clone", slot)
            taken.add(tape.root(slot))
            tape.append(Operation(ADOPT, (slot,), (), recorder.add_results(operator, result, [])))

    def _write_by_copy(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder, functional = self.recorder, functional_form(operator.overload)
        if not functional:
            return NotImplemented
        bound = operator.bind(args, kwargs)
        targets = [bound[name] for name in operator.written]
        values = recorder.dispatch(functional, args, {k: v for k, v in kwargs.items() if k not in operator.written})
        for target, value in zip(tensors_in(targets), tensors_in(values), strict=True):
            if not torch.can_cast(value.dtype, target.dtype):
                raise RuntimeError(f"{operator.name}: a result of {value.dtype} cannot be stored in {target.dtype}")
            if target.shape != value.shape and operator.written[0] not in kwargs:
                raise RuntimeError(f"{operator.name}: a result of {value.shape} does not fit {target.shape}")
            recorder.dispatch(aten.resize_.default, (target, list(value.shape)), {})
            recorder.dispatch(aten.copy_.default, (target, value), {})
        if not operator.overload._schema.returns:
            return None
        return targets[0] if len(targets) == 1 else tuple(targets)
