"""`Step.export`: records a step afresh, names its state, and hands its tape to the library's exporter."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from . import _native
from ._native import Error, Tracer, Unsupported, Value
from .capture import Capture, Memory
from .dimensions import Dim, Sizes
from .foresight import SymbolicCapture
from .formulas import Formulas, NamedSymbols, settle_ranges
from .hyperparameters import Loads, is_setting
from .lowering import Fallback, Lowering
from .programs import Programs
from .randomness import new_random_state
from .scalars import Scalar, is_number
from .sites import Site, refusal
from .snapshots import Obstacle
from .state import History, Uninitialised
from .tape import Slot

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
    changes = capture._changes()
    capture._check_repeatable(changes)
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
            capture.tape.outputs.append(capture.recorder._encode(leaf, False))
        else:
            raise Obstacle(f"the result holds a {type(leaf).__name__}")
        is_named = not all(isinstance(key, _pytree.SequenceKey) for key in keys)
        names.append(_identifier(_pytree.keystr(keys)) if is_named else f"output{index}")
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
    capture = Capture(Memory(Programs("export", _refuse_fallback, False), _NumbersVary(False)), has_stand_ins=True)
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


def _find_formulas(
    function: Callable[..., Any], roots: Roots, recording: _Recording, examples: "_Examples"
) -> Formulas:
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
        raise Unsupported(f"{problem}: {error!r}") from error
    finally:
        capture.undo(has_failed=True)
    ours, theirs = capture.tape, real.tape
    if (ours.operations, ours.outputs, ours.literals) != (theirs.operations, theirs.outputs, theirs.literals):
        pairs = zip(ours.operations, theirs.operations, theirs.sites, strict=False)
        raise refusal(problem, "export it once for each size", next((at for a, b, at in pairs if a != b), None))
    return Formulas.of(capture)


def _identifier(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", path).strip("_")


class _Examples:
    """The example arguments, and copies of them in other sizes."""

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], dynamic: Mapping[str, Mapping[int, Dim]]
    ) -> None:
        self.args = args
        self.names = _parameter_names(function, len(args))
        self.dims: dict[str, Dim] = {}
        self.sizes: Sizes = {}
        for name in dynamic.keys() - self.names:
            raise Error(f"dynamic: the step has no argument {name!r}; it has {', '.join(self.names) or 'none'}")
        self.dynamic = [dynamic.get(name, {}) for name in self.names]
        for name, arg, dims in zip(self.names, args, self.dynamic, strict=True):
            tensors = [leaf for leaf in _pytree.tree_leaves(arg) if isinstance(leaf, Tensor)]
            for index, dim in dims.items():
                if not tensors or not all(-tensor.ndim <= index < tensor.ndim for tensor in tensors):
                    raise Error(f"dynamic: {name} has no dimension {index}")
                for tensor in tensors:
                    self._note(name, dim, tensor.shape[index])

    def _note(self, argument: str, dim: Dim, size: int) -> None:
        if self.dims.setdefault(dim.name, dim) != dim:
            raise Error(f"dynamic: {dim} and {self.dims[dim.name]} have one name")
        if self.sizes.setdefault(dim.name, size) != size:
            raise Error(f"dynamic: {dim.name} is {self.sizes[dim.name]} in one example, but {size} in {argument}")
        if size == 1 and dim.max != 1:
            raise Error(f"dynamic: the example has {dim.name} = 1, which broadcasts; give one in which it is larger")
        if not dim.allows(size):
            raise Error(f"dynamic: {dim} does not allow the {size} of {argument}")

    def copies(self, sizes: Sizes) -> tuple[Any, ...]:
        """They are dense and apart, however the examples lie in memory, and repeat the examples' elements."""

        def copy(tensor: Tensor, dims: Mapping[int, Dim]) -> Tensor:
            data = tensor.detach()
            for index, dim in dims.items():
                data = data.index_select(index, torch.arange(sizes[dim.name]) % tensor.shape[index])
            order = tensor.detach().clone().dim_order() if tensor.numel() else tuple(range(tensor.ndim))
            return (
                torch.empty_permuted(data.shape, order, dtype=data.dtype)
                .copy_(data)
                .requires_grad_(tensor.requires_grad)
            )

        pairs = zip(self.args, self.dynamic, strict=True)
        return tuple(_pytree.tree_map_only(Tensor, functools.partial(copy, dims=dims), arg) for arg, dims in pairs)

    def place(self, path: str) -> tuple[str, Mapping[int, Dim]] | None:
        """The name and the dynamic dimensions of what is among the arguments."""
        match = re.fullmatch(r"args\[(\d+)\](.*)", path)
        return match and (_identifier(self.names[int(match[1])] + match[2]), self.dynamic[int(match[1])])


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    names: list[str] = []
    for parameter in inspect.signature(getattr(function, "forward", function)).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}{index}" for index in range(count)]
        names.append(parameter.name)
    return (names + [f"arg{index}" for index in range(len(names), count)])[:count]


def _setting_name(path: str) -> str:
    name = path.rpartition(".param_groups[")[2].partition("]")[2]
    return {"['betas'][0]": "beta1", "['betas'][1]": "beta2"}.get(name) or _identifier(name)


def _tensor_arguments(
    recording: _Recording, examples: _Examples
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
    examples = _Examples(function, args, dynamic)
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
        return _setting_name(path) if is_setting(path) else (examples.place(path) or [_identifier(path)])[0]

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
