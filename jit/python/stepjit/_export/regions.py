"""Exports torch.scan, map, while_loop and cond, whose functions are recorded once, whatever the length or the data.

A scan's body runs on stand-ins, and its operations then move off the tape into one operation. Autograd goes back
through it at once, which gives the body of the gradient's scan. A while_loop is recorded likewise, with its
condition at the end of its body. A cond computes both branches, and selects.
"""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import _torch
from .._compiling.rolling.scans import scan_operation
from .._deferring import control, threads
from .._dispatcher import Bare
from .._sites import Site, current_site, refusal
from .._tape import Layout, Operation, Slot, Tape, slots_in
from .counts import COUNT
from .dry_run import DryRun
from .loan import Loan
from .whiles import WHILE, while_operation

Function = Callable[..., Any]


def replace_control_flow(loan: Loan) -> None:
    replacements: dict[str, Function] = {"scan": _scan, "cond": _cond, "while_loop": _while_loop}
    for name, own in replacements.items():
        loan.replace(control.BY_MODULE, name, functools.partial(_in_dry_runs, own, control.BY_MODULE[name]))


def _in_dry_runs(own: Function, stock: Function, wrapper: Function, *args: Any) -> Any:
    return own(*args) if isinstance(threads.current_run(), DryRun) else stock(wrapper, *args)


def _dry_run() -> DryRun:
    run = threads.current_run()
    assert isinstance(run, DryRun)
    return run


class _Closure(TorchFunctionMode):
    """Replaces each tensor that requires a gradient and comes from outside, where a call into torch takes it."""

    def __init__(self, replace: Callable[[Tensor], Tensor], inside: Sequence[Tensor] = ()) -> None:
        super().__init__()
        self.replace, self.inside = replace, {id(it): it for it in inside}
        self.pairs: dict[int, tuple[Tensor, Tensor]] = {}  # each such tensor, and what stands for it

    def stand_in(self, tensor: Tensor) -> Tensor:
        if id(tensor) in self.inside or not tensor.requires_grad:
            return tensor
        if id(tensor) not in self.pairs:
            self.pairs[id(tensor)] = tensor, self.replace(tensor)
        return self.pairs[id(tensor)][1]

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = _torch.pytree.tree_map_only(Tensor, self.stand_in, (args, kwargs or {}))
        result = func(*args, **kwargs)
        self.inside |= {id(it): it for it in _torch.pytree.tree_leaves(result) if isinstance(it, Tensor)}
        return result

    def run(self, function: Function, *args: Any) -> Any:
        with self:
            result = function(*args)
        return _torch.pytree.tree_map_only(Tensor, self.stand_in, result)


@contextlib.contextmanager
def _without_effects(what: str) -> Iterator[None]:
    mode = _dry_run().dry_mode
    queue, tape = mode.queue, mode.queue.tape
    start, readings, draws = len(tape.operations), len(mode.readings), len(queue.draws)
    yield
    made = {slot for operation in tape.operations[start:] for slot in slots_in(operation.results)}
    if len(mode.readings) > readings:
        raise refusal(f"{what} reads a tensor's value", "compute with the tensor", mode.readings[-1].site)
    if len(queue.draws) > draws:
        raise refusal(f"{what} draws random numbers, which cannot be exported", "draw them ahead of it")
    for operation, site in zip(tape.operations[start:], tape.sites[start:], strict=True):
        if operation.name == COUNT:
            raise refusal(f"{what} makes a size that depends on data", "select ahead of it, or use torch.where", site)
        if operation.name == WHILE:
            raise refusal(f"{what} calls while_loop(), which cannot be exported there", "call it outside", site)
        if not made.issuperset(map(tape.root, operation.writes)):
            raise refusal(f"{what} changes a tensor that it has not made", "return the new value", site)
        if any(tape.layouts[slot].dtype.is_complex for slot in slots_in(operation.results)):
            raise refusal(f"{what} has complex numbers, which cannot be exported", "use pairs of reals", site)


def _cond(pred: Any, then: Function, otherwise: Function, operands: Sequence[Any]) -> Any:
    if not isinstance(pred, Tensor):
        return (then if pred else otherwise)(*operands)
    queue, is_true = _dry_run().mode.queue, pred.reshape(()).bool()
    fallible, results = len(queue.fallible), []
    for function, is_taken in (then, is_true), (otherwise, ~is_true):
        # A gradient flows only out of the branch that is taken, so a NaN in the other spoils none.
        shield = _Closure(lambda x, is_taken=is_taken: torch.where(is_taken, x, x.detach()))  # type: ignore[misc]
        with _without_effects("a branch of cond()"):
            results.append(shield.run(function, *operands))
    if len(queue.fallible) > fallible:
        problem = "a branch of cond() may fail on its data, as indexing may, and an exported step computes both"
        raise refusal(problem, "do that ahead of cond()", queue.tape.sites[max(queue.fallible)])

    def select(a: Any, b: Any) -> Any:
        if a is None and b is None:
            return None
        if not (isinstance(a, Tensor) and isinstance(b, Tensor)) or (a.shape, a.dtype) != (b.shape, b.dtype):
            raise refusal("the branches of cond() must give tensors of equal sizes and dtypes", "make them agree")
        return torch.where(is_true, a, b)

    return _torch.pytree.tree_map(select, *results)


class _Turn(NamedTuple):
    """A body that has left the tape."""

    tape: Tape
    likes: list[tuple[torch.dtype, torch.Size]]  # of its outputs
    is_reversed: bool
    site: Site

    def scan(self, carried: Sequence[Tensor], sequences: Sequence[Tensor]) -> list[Tensor]:
        count = len(carried)
        stacks = [(dtype, torch.Size((sequences[0].shape[0], *sizes))) for dtype, sizes in self.likes[count:]]
        return self.enqueue(
            lambda slots, results: scan_operation(self.tape, slots[0], slots[1], results, self.is_reversed),
            (carried, sequences),
            [*self.likes[:count], *stacks],
        )

    def enqueue(
        self,
        make: Callable[[Any, list[Slot]], Operation],
        operands: object,
        likes: list[tuple[torch.dtype, torch.Size]],
    ) -> list[Tensor]:
        """Adds the operation that is made from the slots of the operands and the results. Autograd sees none of it."""
        run = _dry_run()
        queue = run.dry_mode.queue
        with Bare(), run.lock:
            queue.site, slots = self.site, queue.encode(operands)
            made = [queue.add_result(Layout.contiguous(dtype, sizes)) for dtype, sizes in likes]
            operation = make(slots, [slot for _, slot in made])
            queue.enqueue(operation, queue.roots_read(operation.operands()))
        return [tensor for tensor, _ in made]


def _repeat(turns: Sequence[_Turn], *carried: Sequence[Tensor]) -> list[Tensor]:
    """A while_loop, or with a second turn its gradient."""
    return turns[-1].enqueue(functools.partial(while_operation, [it.tape for it in turns]), carried, turns[-1].likes)


class _Ends(NamedTuple):
    """Of a body that is still on the tape."""

    parameters: list[Tensor]
    outputs: list[Tensor]
    end: int  # the length of the tape after it


class _Body:
    """Runs a loop's function on stand-ins."""

    def __init__(self, name: str, body: Function, carried: Sequence[Tensor], sequences: Sequence[Tensor]) -> None:
        self.counts, has_grad = (len(carried), len(sequences)), torch.is_grad_enabled()
        self.parameters = [_stand_in(it.dtype, it.shape, has_grad and it.is_floating_point()) for it in carried]
        self.parameters += [_stand_in(it.dtype, it.shape[1:], has_grad and it.requires_grad) for it in sequences]
        closure, self.start = _Closure(lambda x: x.detach().requires_grad_(), self.parameters), _position()
        with _without_effects(what := f"the function of {name}()"):
            self.leaves, self.structure = _torch.pytree.tree_flatten(closure.run(body, *self.parameters))
        self.outputs = [it for it in self.leaves if it is not None]
        if [(it.shape, it.dtype) for it in self.outputs[: len(carried)]] != [(it.shape, it.dtype) for it in carried]:
            raise refusal(f"{what} must keep the sizes and dtypes of its state", "make them agree")
        self.inputs = [*carried, *sequences, *(tensor for tensor, _ in closure.pairs.values())]
        self.variables = [*self.parameters, *(own for _, own in closure.pairs.values())]
        if has_grad:
            _require_only(what, self.variables, self.outputs)
        self.has_gradient = has_grad and all(
            any(it.requires_grad for it in each) for each in (self.inputs, self.outputs)
        )

    def cut_out(self, kept: Sequence[Tensor] = ()) -> list[_Turn]:
        """Its turn, and any turn of its gradient. For the latter's sake, the former also gives what is `kept`."""
        if not self.has_gradient:
            return _cut_out(self.start, _Ends(self.parameters, self.outputs, _position()))
        forward = _Ends(self.parameters, [*self.outputs, *kept], _position())
        return _cut_out(self.start, forward, _go_back(self.variables, self.outputs, *self.counts))

    def operands(self) -> list[Tensor]:
        """For a Function's `apply`. They go through a call into torch, so that an outer function's closure has them."""
        return [it.view_as(it) if it.requires_grad else it for it in self.inputs]

    def nested(self, results: Sequence[Tensor]) -> Any:
        each = iter(results)
        return _torch.pytree.tree_unflatten([None if it is None else next(each) for it in self.leaves], self.structure)


def _scan(function: Function, carried: Sequence[Tensor], sequences: Sequence[Tensor]) -> Any:
    body = _Body("scan", function, carried, sequences)
    turns = body.cut_out(body.parameters[: len(carried)])
    if body.has_gradient:
        return body.nested(_Scan.apply(turns, *body.counts, *body.operands()))
    return body.nested(turns[0].scan(carried, sequences))


def _while_loop(condition: Function, function: Function, state: Sequence[Any], _: tuple[()]) -> Any:
    if not all(isinstance(it, Tensor) for it in state):
        raise refusal("the state of an exported while_loop() must be tensors", "use torch.tensor(0) in place of 0")

    def goes_on(state: Any) -> Tensor:
        with torch.no_grad():
            return torch.as_tensor(condition(*_torch.pytree.tree_leaves(state))).reshape(()).bool()

    def turn(_: Tensor, *state: Tensor) -> Any:
        following = function(*state)
        if len(_torch.pytree.tree_leaves(following)) != len(state):
            raise refusal("the function of while_loop() must give as many tensors as it takes", "make them agree")
        return goes_on(following), following

    with _without_effects("the condition of while_loop()"):
        carried = [goes_on(state), *state]
    body = _Body("while_loop", turn, carried, ())
    turns = body.cut_out()
    return body.nested(_While.apply(turns, *body.operands()) if body.has_gradient else _repeat(turns, carried))[1]


def _position() -> int:
    return len(_dry_run().mode.queue.tape.operations)


def _stand_in(dtype: torch.dtype, sizes: Sequence[int], requires_grad: bool = False) -> Tensor:
    return torch.zeros(sizes, dtype=dtype, device="cpu").requires_grad_(requires_grad)


def _go_back(variables: list[Tensor], outputs: list[Tensor], count: int, sequence_count: int) -> _Ends:
    """The gradient's body does the turn again, and then goes back through it.

    It carries the gradients of the state and of the tensors from outside. It takes the state, the slices and the
    gradients of the stacks, and gives those of the slices that require one.
    """
    given = count + sequence_count
    seeds, totals = ([_stand_in(it.dtype, it.shape) for it in each] for each in (outputs, variables[given:]))
    pairs = [pair for pair in zip(outputs, seeds, strict=True) if pair[0].requires_grad]
    wanted = [it for it in variables if it.requires_grad]
    found = torch.autograd.grad([it[0] for it in pairs], wanted, [it[1] for it in pairs], allow_unused=True)
    by_variable = {id(variable): grad for variable, grad in zip(wanted, found, strict=True) if grad is not None}
    grads = [by_variable[id(it)] if id(it) in by_variable else torch.zeros_like(it) for it in variables]
    sums = [total + grad for total, grad in zip(totals, grads[given:], strict=True)]
    slices = [grads[at] for at in range(count, given) if variables[at].requires_grad]
    parameters = [*seeds[:count], *totals, *variables[:given], *seeds[count:]]
    return _Ends(parameters, [*grads[:count], *sums, *slices], _position())


def _cut_out(start: int, *bodies: _Ends) -> list[_Turn]:
    """All begin at this position. A second one is that of the gradient."""
    run, site, turns = _dry_run(), current_site(), list[_Turn]()
    queue = run.dry_mode.queue
    with Bare(), run.lock:
        slots = [queue.encode(it[:2]) for it in bodies]
        whole = queue.cut_out(start, slots[0][0])
        for body, (inputs, outputs) in zip(bodies, slots, strict=True):
            kept = [at for at in range(body.end - start) if whole.operations[at].results not in inputs]
            own = copy.copy(whole)
            own.operations, own.sites = [whole.operations[at] for at in kept], [whole.sites[at] for at in kept]
            own.inputs, own.outputs = list(inputs), list(outputs)
            turns.append(_Turn(own, [(it.dtype, it.shape) for it in body.outputs], bool(turns), site))
    return turns


class _Scan(torch.autograd.Function):
    """The forward scan also stacks the state ahead of each turn, for the other one."""

    is_trusted = True  # by the watch

    @staticmethod
    def forward(context: Any, turns: list[_Turn], count: int, sequence_count: int, *inputs: Tensor) -> Any:
        sequences = inputs[count : count + sequence_count]
        results = turns[0].scan(inputs[:count], sequences)
        context.turn, context.counts = turns[1], (count, sequence_count)
        context.position = _position()
        context.save_for_backward(*results[len(results) - count :], *inputs[count:])
        return tuple(it.detach() for it in results[: len(results) - count])  # so an outer closure knows them

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Any:
        turn, (count, sequence_count) = context.turn, context.counts
        _require_gradient("scan", turn, context.position)
        saved, given, needs = context.saved_tensors, count + sequence_count, context.needs_input_grad[3:]
        carried = [*grads[:count], *map(torch.zeros_like, saved[given:])]
        results = turn.scan(carried, [*saved[:given], *grads[count:]])
        stacks = iter(results[len(carried) :])
        own = (
            *results[:count],
            *(next(stacks) if it else None for it in needs[count:given]),
            *results[count : len(carried)],
        )
        return None, None, None, *(it if is_needed else None for it, is_needed in zip(own, needs, strict=True))


class _While(torch.autograd.Function):
    """Its gradient runs the loop again, from the first state."""

    is_trusted = True  # by the watch

    @staticmethod
    def forward(context: Any, turns: list[_Turn], *inputs: Tensor) -> Any:
        results = _repeat(turns[:1], inputs[: len(turns[0].likes)])
        context.turns, context.position = turns, _position()
        context.save_for_backward(*inputs)
        return tuple(results)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Any:
        _require_gradient("while_loop", context.turns[1], context.position)
        saved, count = context.saved_tensors, len(grads)
        own = _repeat(context.turns, saved[:count], [*grads, *map(torch.zeros_like, saved[count:])])
        return None, *(it if needed else None for it, needed in zip(own, context.needs_input_grad[1:], strict=True))


def _require_gradient(name: str, turn: _Turn, position: int) -> None:
    """That this turn can go back through a loop, which ends at this position of the tape."""
    queue = _dry_run().mode.queue
    if torch.is_grad_enabled():
        raise refusal(f"a second derivative of {name}() cannot be exported", "use a Python loop")
    written = queue.roots_read(slot for it in queue.tape.operations[position:] for slot in it.writes)
    if written & queue.roots_read(slot for it in turn.tape.operations for slot in it.operands()):
        raise refusal(f"a tensor that {name}() has used is changed ahead of its gradient", "change a clone", turn.site)


def _require_only(what: str, leaves: list[Tensor], outputs: list[Tensor]) -> None:
    """A Function's `apply` is no call into torch, so a tensor that it takes from outside has not been replaced."""
    waiting, seen, own = [it.grad_fn for it in outputs], set[Any](), set(map(id, leaves))
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            if hasattr(node, "variable") and id(node.variable) not in own:
                problem = f"{what} passes a tensor from outside straight to an autograd.Function"
                raise refusal(problem, "pass a view of it, such as w.view_as(w)")
            waiting += [following for following, _ in node.next_functions]
