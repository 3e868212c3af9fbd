"""Turns torch.cond, while_loop, scan and map into Python's own branches and loops, inside a run.

PyTorch has TorchDynamo trace their functions on every call, to list the tensors that those close over. A run needs no
such list, as it sees their operators like any others. But the list has one effect to keep: a tensor that only an
uncalled function would have used gets a gradient of zeros, which an optimizer treats differently from none.
"""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import _torch
from . import threads

Function = Callable[..., Any]


class _Rehearsal(TorchFunctionMode):
    """Runs code on tensors without data, out of the run's sight, and notes the real tensors that it uses."""

    def __init__(self) -> None:
        from torch.fx.experimental.symbolic_shapes import ShapeEnv  # it is slow to import

        super().__init__()
        self.fake = _torch.FakeTensorMode(shape_env=ShapeEnv())
        self.used: dict[int, Tensor] = {}

    def _stand_in(self, tensor: Tensor) -> Tensor:
        if issubclass(type(tensor), _torch.FakeTensor):
            return tensor
        self.used[id(tensor)] = tensor
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        with _torch.DisableTorchFunction(), self.fake:
            args, kwargs = _torch.pytree.tree_map_only(Tensor, self._stand_in, (args, kwargs or {}))
            return func(*args, **kwargs)

    def run(self, function: Function, *args: Any) -> Any:
        run = threads.current_run()
        with run.mode.absent() if run and _torch.len_torch_dispatch_stack() else contextlib.nullcontext(), self:
            return function(*args)

    def tie(self, result: Any, operands: Any) -> Any:
        """The same result, from which zeros flow back to the operands and to all that was used."""
        given = [
            x
            for x in (*self.used.values(), *_torch.pytree.tree_leaves(operands))
            if isinstance(x, Tensor) and x.requires_grad
        ]
        if not given:
            return result
        zero = torch.stack([x.unsqueeze(0)[:0].sum().float() for x in given]).sum()
        return _torch.pytree.tree_map_only(
            Tensor, lambda x: x - zero.to(x.dtype) if x.is_floating_point() else x, result
        )


def _is_rehearsing() -> bool:
    return any(isinstance(mode, _Rehearsal) for mode in _torch.get_current_function_mode_stack())


def _cloned_like(structure: Any, leaves: Sequence[Any]) -> Any:
    rest = iter(leaves)
    return _torch.pytree.tree_map_only(Tensor, Tensor.clone, _torch.pytree.tree_map(lambda _: next(rest), structure))


def _stacked(outputs: Sequence[Any]) -> Any:
    return _torch.pytree.tree_map(lambda *column: None if column[0] is None else torch.stack(column), *outputs)


def _slices(sequences: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
    return list(zip(*(x.unbind() for x in sequences), strict=True))


# Each takes the function that PyTorch would compile, and its arguments.


def _cond(_: Function, pred: Tensor, then: Function, otherwise: Function, operands: Sequence[Any]) -> Any:
    if _is_rehearsing():
        otherwise(*operands)
        return then(*operands)
    taken, untaken = (then, otherwise) if pred else (otherwise, then)
    if not torch.is_grad_enabled():
        return taken(*operands)
    rehearsal = _Rehearsal()
    rehearsal.run(untaken, *operands)
    return rehearsal.tie(taken(*operands), operands)


def _while_loop(_: Function, condition: Function, body: Function, carried: Sequence[Any], others: tuple[()]) -> Any:
    if _is_rehearsing():
        return body(*carried)
    if not condition(*carried):
        rehearsal = _Rehearsal()
        return rehearsal.tie(_cloned_like(rehearsal.run(body, *carried), carried), carried)
    state = body(*carried)
    while condition(*_torch.pytree.tree_leaves(state)):
        state = body(*_torch.pytree.tree_leaves(state))
    return state


def _scan_of_nothing(body: Function, carried: Sequence[Tensor], sequences: Sequence[Tensor]) -> Any:
    rehearsal = _Rehearsal()
    state, output = rehearsal.run(body, *carried, *(x.new_zeros(x.shape[1:]) for x in sequences))
    stacks = _torch.pytree.tree_map_only(Tensor, lambda y: torch.zeros((0, *y.shape), dtype=y.dtype), output)
    return rehearsal.tie((_cloned_like(state, carried), stacks), (carried, sequences))


def _scan(_: Function, body: Function, carried: Sequence[Tensor], sequences: Sequence[Tensor]) -> Any:
    if not sequences[0].shape[0]:
        return _scan_of_nothing(body, carried, sequences)
    state, outputs = carried, []
    for slices in _slices(sequences):
        state, output = body(*_torch.pytree.tree_leaves(state), *slices)
        outputs.append(output)
    return state, _stacked(outputs)


def _map(wrapper: Function, body: Function, sequences: Sequence[Tensor], others: Sequence[Any]) -> Any:
    structures = inspect.getclosurevars(wrapper).nonlocals
    others = _torch.pytree.tree_unflatten(others, structures["args_spec"])

    def turn(*slices: Tensor) -> Any:
        return (), body(_torch.pytree.tree_unflatten(slices, structures["xs_spec"]), *others)

    return BY_MODULE["scan"](wrapper, turn, (), sequences)[1]


BY_MODULE: dict[str, Function] = {"cond": _cond, "while_loop": _while_loop, "scan": _scan, "map": _map}


# A graph, such as torch.compile makes, calls the operators themselves. Their functions take and give flat lists.


def _flat_scan(body: Function, carried: Sequence[Tensor], sequences: Sequence[Tensor], others: Sequence[Any]) -> Any:
    def turn(*operands: Tensor) -> Any:
        results = _torch.pytree.tree_leaves(body(*operands, *others))
        return results[: len(carried)], results[len(carried) :]

    state, stacks = _scan(body, turn, carried, sequences)
    return (*state, *stacks)


def _flat_while_loop(condition: Function, body: Function, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    test, turn = (lambda *state: condition(*state, *others)), (lambda *state: body(*state, *others))
    return tuple(_while_loop(body, test, turn, carried, ()))


def _all_states(condition: Function, body: Function, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    """Those after each turn, or the first one if there is no turn."""
    states = [carried]
    while condition(*states[-1], *others):
        states.append(body(*states[-1], *others))
    return tuple(_stacked(states[1:] or states))


IN_GRAPHS: dict[str, Function] = {
    "cond": lambda pred, then, otherwise, operands: _cond(then, pred, then, otherwise, operands),
    "scan": _flat_scan,
    "map_impl": lambda body, sequences, others: _flat_scan(body, (), sequences, others),
    "while_loop": _flat_while_loop,
    "while_loop_stack_output": _all_states,
}


def name_of(function: Any) -> str | None:
    """If it is one of these operators, or the wrapper that one gives to Dynamo."""
    module = str(getattr(function, "__globals__", {}).get("__name__"))
    name = module.removeprefix("torch._higher_order_ops.")
    return name if name != module and name in BY_MODULE else None


def _has_plain_run() -> bool:
    """A tracer or a transform such as vmap has to see the operator whole."""
    run = threads.current_run()
    if not run or torch.compiler.is_compiling() or _torch.peek_interpreter_stack():
        return False
    modes = _torch.len_torch_dispatch_stack()
    return not modes or (modes == 1 and run.mode.is_on_top())


def install() -> None:
    def call(stock: Function, wrapper: Function, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
        name = name_of(wrapper)
        return BY_MODULE[name](wrapper, *args) if name and _has_plain_run() else stock(wrapper, args, kwargs)

    _torch.wrap_hop_compile_and_call(call)
