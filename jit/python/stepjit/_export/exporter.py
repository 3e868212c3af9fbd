"""`Step.export`: records a step afresh, names its state, and hands its tape to the library's exporter."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from .. import _native
from .._native import Tracer, UnsupportedError, Value
from .._sites import Site, refusal
from .dimensions import Dim, Sizes
from .examples import Examples, identifier
from .formulas import Formulas, NamedSymbols, settle_ranges
from .hyperparameters import Loads, is_setting, setting_name
from .legacy._compiling.fallback import Fallback
from .legacy._compiling.foresight import SymbolicCapture
from .legacy._compiling.lowering import Lowering
from .legacy._compiling.programs import Programs
from .legacy._recording.capture import Capture, Memory
from .legacy._recording.randomness import new_random_state
from .legacy._scalars import Scalar, is_number
from .legacy._state.history import History
from .legacy._state.snapshots import Obstacle
from .legacy._state.walk import Uninitialised
from .legacy._tape import Slot

Roots = dict[str, object]


class _NumbersVary(History):
    """Makes the first recording load the numbers among its arguments, as a later one would."""

    def has_changed(self, path: str, value: object) -> bool:
        return path.startswith("args[") and is_number(value)


@dataclass
class _Recording:
    capture: Capture
    args: tuple[Any, ...]
    loads: Loads
    state: dict[str, Tensor]
    results: list[str]


def _refuse_fallback(operator: Fallback | str, site: Site, reason: str) -> None:
    name = operator if isinstance(operator, str) else operator.operation.name
    raise refusal(f"{name} runs in PyTorch ({reason}), so it cannot be exported", "use other operators", site)


def _check_self_contained(capture: Capture) -> None:
    """All that the step does must happen in compiled code, and the next call must find things as this one did."""
    changes = capture.changes()
    capture.check_repeatable(changes)
    for change in changes:
        raise Obstacle(f"the step assigns to {change.path}", change.path)
    for update in capture.optimizers.pending:
        if not update.is_native:
            _refuse_fallback(f"{type(update.optimizer).__name__}.step()", update.site, "the library lacks it")
    for external in capture.state.externals.by_id.values():
        if external.old_data is not None:
            raise Obstacle(f"the step assigns to {external.path}.data", "data")
        if external.reads_grad and external.tensor.grad is not external.grad and not external.path.startswith("args["):
            raise Obstacle(f"the step uses the gradient that {external.path} came with, and leaves another", "backward")


def _add_results(capture: Capture) -> list[str]:
    """Gives a name for each: its key or field, or else its position."""
    names = []
    for index, (keys, leaf) in enumerate(_pytree.tree_flatten_with_path(capture.result)[0]):
        if leaf is None:
            continue
        if isinstance(leaf, Tensor):
            capture.tape.outputs.append(capture.recorder.slot_of(leaf))
        elif isinstance(leaf, Scalar | bool) or is_number(leaf):
            capture.tape.outputs.append(capture.scalars.slot(leaf))
        elif isinstance(leaf, torch.SymInt | torch.SymFloat):
            capture.tape.outputs.append(capture.recorder.encode(leaf, False))
        else:
            raise Obstacle(f"the result holds a {type(leaf).__name__}")
        is_named = not all(isinstance(key, _pytree.SequenceKey) for key in keys)
        names.append(identifier(_pytree.keystr(keys)) if is_named else f"output{index}")
    return names


def _named_state(roots: Roots) -> Iterator[tuple[str, Tensor]]:
    """Weights have the names of their state_dict. As in the library's checkpoints, all else has a slash."""
    modules = {root: module for root, module in roots.items() if isinstance(module, torch.nn.Module)}
    names: dict[int, str] = {}
    for root, module in modules.items():
        for name, tensor in module.state_dict(prefix=f"{root}." if len(modules) > 1 else "", keep_vars=True).items():
            if isinstance(tensor, Tensor):
                names.setdefault(id(tensor), name)
                yield name, tensor
    for root, optimizer in roots.items():
        if isinstance(optimizer, torch.optim.Optimizer):
            for index, parameter in enumerate(p for group in optimizer.param_groups for p in group["params"]):
                for key, tensor in optimizer.state.get(parameter, {}).items():
                    if isinstance(tensor, Tensor):
                        yield f"{root}/{names.get(id(parameter), index)}/{key}", tensor


def _record(function: Callable[..., Any], roots: Roots, args: tuple[Any, ...]) -> _Recording:
    """Leaves all as it was, even the optimizer state that a first step would make."""
    capture = Capture(Memory(Programs("export", _refuse_fallback), _NumbersVary(False)), has_stand_ins=True)
    way_out = "if it is only a first step that does so, run one before the export"
    try:
        capture.run(function, roots, args, None)
        _check_self_contained(capture)
        results, state = _add_results(capture), dict(_named_state(roots))
        capture.randomness.reserve_state(capture.script)
    except Obstacle as obstacle:
        raise refusal(f"{obstacle}, which an exported step cannot do", way_out, capture.site_of(obstacle)) from None
    except Uninitialised:
        raise refusal("the step initialises a lazy module", way_out) from None
    finally:
        capture.undo(has_failed=True)
    loads = Loads(capture.script, args)
    if capture.tape.random_state is not None:
        with torch.random.fork_rng(devices=()):
            loads.values[capture.tape.inputs[capture.tape.random_state]] = new_random_state()
    return _Recording(capture, args, loads, state, results)


def _find_formulas(function: Callable[..., Any], roots: Roots, recording: _Recording, examples: Examples) -> Formulas:
    """Repeats a recording on symbolic sizes."""
    real, dims = recording.capture, {}
    for external in real.state.externals.by_id.values():
        _, dynamic = examples.place(external.path) or ("", {})
        shape = external.tensor.shape
        if names := {index % len(shape): dim.name for index, dim in dynamic.items() if shape[index] != 1}:
            dims[external.path] = names
    if not dims:
        return Formulas(real.tape, {}, [])
    capture = SymbolicCapture(real, dims, NamedSymbols())
    problem = "the step cannot be followed on symbolic sizes, so they cannot be dynamic"
    try:
        capture.run(function, roots, recording.args, None)
        _add_results(capture)
    except Exception as error:
        raise UnsupportedError(f"{problem}: {error!r}") from error
    finally:
        capture.undo(has_failed=True)
    ours, theirs = capture.tape, real.tape
    if (ours.operations, ours.outputs, ours.literals) != (theirs.operations, theirs.outputs, theirs.literals):
        pairs = zip(ours.operations, theirs.operations, theirs.sites, strict=False)
        raise refusal(problem, "export it once for each size", next((at for a, b, at in pairs if a != b), None))
    return Formulas.of(capture)


def _tensor_arguments(
    recording: _Recording, examples: Examples
) -> Iterator[tuple[Slot, str, Tensor, Mapping[int, Dim]]]:
    """Also adds to the state what the step reads that has no name yet."""
    capture, state = recording.capture, recording.state
    names = {id(tensor): name for name, tensor in reversed(state.items())}
    for slot, operand in capture.tape.inputs.items():
        tensor = recording.loads.value(operand)
        if not isinstance(tensor, Tensor):
            continue
        path = capture.recorder.inputs[slot].path if slot in capture.recorder.inputs else None
        if path and (place := examples.place(path)):
            yield slot, place[0], tensor, place[1]
            continue
        if id(tensor) not in names:
            name = f"captured/{path}" if path else "random/state"
            names[id(tensor)] = f"{name}_{slot}" if name in state else name
            state[names[id(tensor)]] = tensor
        yield slot, names[id(tensor)], tensor, {}


def export(
    function: Callable[..., Any],
    roots: Roots,
    path: str | os.PathLike[str],
    args: tuple[Any, ...],
    dynamic: Mapping[str, Mapping[int, Dim]],
    results: Sequence[str],
    options: tuple[str | None, str | None, str | None, bool],
) -> None:
    if isinstance(results, str):
        raise TypeError(f"results takes a list of names, such as [{results!r}]")
    examples = Examples(function, args, dynamic)
    recording = _record(function, roots, examples.copies(examples.sizes))
    tape, loads = recording.capture.tape, recording.loads
    formulas = _find_formulas(function, roots, recording, examples)

    def formulas_at(sizes: Sizes) -> Formulas:
        return _find_formulas(function, roots, _record(function, roots, examples.copies(sizes)), examples)

    settled = settle_ranges(formulas, examples.dims, examples.sizes, formulas_at)
    tensors = list(_tensor_arguments(recording, examples))
    numbers = loads.numbers_behind(list(tape.inputs.values()))

    def lower(tracer: Tracer, arguments: tuple[Value, ...]) -> list[Value]:
        inputs = {slot: value for (slot, *_), value in zip(tensors, arguments, strict=False)}
        symbols = loads.trace(tracer, dict(zip(numbers, arguments[len(tensors) :], strict=True)))
        inputs |= {slot: loads.traced(symbols, operand) for slot, operand in tape.inputs.items() if slot not in inputs}
        sizes = {
            dim.name: tracer.apply("aten.sym_size.int", inputs[slot], index)
            for slot, _, _, dims in tensors
            for index, dim in dims.items()
        }
        return Lowering(tape, tracer, inputs, formulas.trace(tracer, sizes), _refuse_fallback).run()

    def number_name(path: str) -> str:
        return setting_name(path) if is_setting(path) else (examples.place(path) or [identifier(path)])[0]

    dimensions = [
        (name, index, dim.name, dim.min, dim.max or 0, dim.multiple_of)
        for _, name, _, dims in tensors
        for index, given in dims.items()
        for dim in [settled[given.name]]
    ]
    arguments: list[tuple[str, object]] = [(name, tensor) for _, name, tensor, _ in tensors]
    arguments += [(number_name(loads.paths[register]), value) for register, value in numbers.items()]
    names = [*results, *recording.results[len(results) :]]
    _native.export(os.fsencode(path), lower, arguments, list(recording.state.items()), dimensions, names, *options)
