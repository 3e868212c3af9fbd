"""Holds one run of a fragment to eager mode, and finds a short stretch of its operations that goes wrong alone."""

import bisect
import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._compiling.fragments import extract
from .._compiling.programs import Programs
from .._native import Error
from .._stats import Fallbacks
from .._tape import ADOPT, Layout, Operation, Slot, Tape, fill, paired, slots_in
from .._tensors import storage_of
from .cases import Source
from .judge import Values, Verdict, judge
from .noise import Noise


def _byte_range(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start = int(tensor.storage_offset()) * tensor.element_size()
    return start, start + (last + 1) * tensor.element_size() * bool(tensor.numel())


def _copies(tensors: list[Tensor]) -> list[Tensor]:
    """They overlap as the tensors do. A batch may be a slice of a whole data set, so only what they span is copied."""
    ranges: dict[int, list[int]] = {}
    for tensor in tensors:
        ranges.setdefault(storage_of(tensor), []).extend(_byte_range(tensor))
    memories, copies = dict[int, torch.UntypedStorage](), []
    for tensor in tensors:
        storage = storage_of(tensor)
        start, end = min(ranges[storage]) // 16 * 16, max(ranges[storage])  # a multiple of any element's size
        if storage not in memories:
            memories[storage] = tensor.untyped_storage()[start:end].clone()
        offset = tensor.storage_offset() - start // tensor.element_size()
        copies.append(tensor.new_empty(0).set_(memories[storage], offset, tensor.shape, tensor.stride()))
    return copies


def _arranged(value: Tensor, recorded: Layout) -> Tensor:
    """Views rely on a root's order. Its recorded sizes may be another run's."""
    if value.ndim != len(recorded.sizes):  # a result that nothing uses
        return value
    order = recorded.order()
    if value.permute(order).is_contiguous() and not value.storage_offset():
        return value
    return torch.empty_permuted(value.shape, order, dtype=value.dtype, device="cpu").copy_(value)


class Trial:
    """A tape, with copies of its inputs from before it ran."""

    def __init__(self, tape: Tape, inputs: list[Tensor]) -> None:
        self.tape, self.inputs = tape, _copies(inputs)

    def in_pytorch(self, end: int | None = None, noise: Noise | None = None) -> dict[Slot, Any]:
        """Gives the inputs as the operations leave them. With an `end` it stops there, and gives all the values."""
        tape = self.tape
        values: dict[Slot, Any] = {**tape.literals, **dict(zip(tape.inputs, _copies(self.inputs), strict=True))}
        last_uses = {slot: at for at, operation in enumerate(tape.operations) for slot in operation.operands()}
        kept = set(tape.inputs)
        if noise:
            for slot in tape.inputs:
                noise.disturb(values[slot])
        for at, operation in enumerate(tape.operations[:end]):
            results = operation.run(values.__getitem__)
            if noise:
                noise.follow(operation.eager, [values[slot] for slot in operation.writes], results)
            for slot, value in paired(operation.results, results):
                is_root = isinstance(value, Tensor) and slot in tape.layouts and slot not in tape.roots
                values[slot] = _arranged(value, tape.layouts[slot]) if is_root else value
            for slot in (*operation.operands(), *slots_in(operation.results)) if end is None else ():
                if last_uses.get(slot, at) == at and slot not in kept:
                    values.pop(slot, None)
        return values

    def _names(self) -> tuple[dict[Slot, str], set[Slot]]:
        """Of the inputs that it writes to, after the operation at work; and which are only memory for a result."""
        tape, names, makers = self.tape, dict[Slot, str](), dict[Slot, str]()
        read, results = set[Slot](), set[Slot]()
        for operation, site in zip(tape.operations, tape.sites, strict=True):
            makers |= dict.fromkeys(slots_in(operation.results), f"the result of {operation.name} at {site}")
            for slot in map(tape.root, operation.writes):
                names[slot] = f"what {operation.name} writes at {site}"
                if operation.name == "aten.copy_.default" and slot not in read and operation.args[1] in makers:
                    names[slot] = makers[operation.args[1]]
                    results.add(slot)
            read.update(map(tape.root, operation.operands()))
        return {slot: f"{names.get(slot, 'an input')}, t{slot}" for slot in tape.inputs}, results

    def judge(self, actual: list[Tensor]) -> Verdict:
        """`actual` are the inputs as compiled code has left them."""
        (names, results), slots = self._names(), self.tape.inputs

        def eager(noise: Noise | None) -> Values:
            values = self.in_pytorch(noise=noise)
            return {name: values[slot] for slot, name in names.items()}

        def rerun(noise: Noise) -> Values | None:
            try:
                return eager(noise)
            except Exception:
                return None

        try:
            expected = eager(None)
        except Exception as error:
            return Verdict(f"only eager mode raises {type(error).__name__}: {error}")
        before = {names[slot]: it for slot, it in zip(slots, self.inputs, strict=True) if slot not in results}
        return judge(dict(zip(names.values(), actual, strict=True)), expected, before, rerun)


class _Excerpts:
    def __init__(self, trial: Trial) -> None:
        self.trial, tape = trial, copy.copy(trial.tape)
        values = trial.in_pytorch(len(tape.operations))
        tape.layouts = {slot: Layout.of(values[slot]) for slot in tape.layouts if isinstance(values[slot], Tensor)}
        # An excerpt takes its own views, and computes its own numbers.
        made = ((slot, at) for at, operation in enumerate(tape.operations) for slot in slots_in(operation.results))
        tape.definitions = {slot: at for slot, at in made if slot in tape.roots or slot not in tape.layouts}
        self.tape = tape
        self.found: tuple[Tape, str] | None = None  # the latest excerpt to go wrong

    def goes_wrong(self, start: int, end: int) -> bool:
        """It starts from eager mode's values, and gives those that later operations use."""
        tape, operations = self.tape, self.tape.operations
        made = {slot for operation in operations[start:end] for slot in slots_in(operation.results)}
        used = {tape.root(slot) for operation in operations[end:] for slot in operation.operands()}
        fragment = extract(tape, range(start, end), (made & used) - tape.definitions.keys())
        own, values = fragment.tape, self.trial.in_pytorch(start)
        is_result = set(fragment.outputs.values()).__contains__
        inputs = [own.layouts[it].allocate() if is_result(it) else values[fragment.origins[it]] for it in own.inputs]
        trial, report = Trial(own, inputs), Fallbacks(is_strict=False)
        report.is_silent = True
        binding = Programs("excerpt", report).bind(own)
        try:
            binding.program.function(binding.lower, *inputs, *binding.numbers)
        except Error:
            return False
        if mismatch := trial.judge(inputs).mismatch:
            self.found = own, mismatch
        return bool(mismatch)


def shrunk(trial: Trial) -> tuple[Tape, str] | None:
    """Bisects for the earliest end and then the latest start. Gives None if new code has no mismatch."""
    try:
        excerpts, count = _Excerpts(trial), len(trial.tape.operations)
    except Exception:  # only eager mode raises
        return None
    if excerpts.goes_wrong(0, count):
        end = 1 + bisect.bisect(range(1, count), False, key=lambda end: excerpts.goes_wrong(0, end))
        bisect.bisect(range(1, end), False, key=lambda start: not excerpts.goes_wrong(start, end))
    return excerpts.found


def _statement(tape: Tape, operation: Operation) -> str:
    def spelled(value: Any) -> str:
        return repr(fill(value, lambda slot: tape.literals.get(slot, Source(f"t{slot}"))))

    arguments = [*map(spelled, operation.args), *(f"{name} = {spelled(it)}" for name, it in operation.kwargs)]
    name = "aten.clone.default" if operation.name == ADOPT else operation.name
    return f"torch.ops.{name}({', '.join(arguments)})"


def _assignments(results: Any, value: str, name: str) -> Iterator[str]:
    if type(results) is not tuple:
        yield value if results is None else f"t{results} = {value}"
        return
    yield f"{name} = {value}"
    for at, item in enumerate(results):
        yield from _assignments(item, f"{name}[{at}]", f"{name}_{at}") if item is not None else ()


def source_of(tape: Tape) -> str:
    """In the form of FX's graphs, which both Python and the command line read."""
    layouts = {slot: tape.layouts[slot] for slot in tape.inputs}
    parameters = (
        f't{slot}: "{_torch.dtype_abbrs[it.dtype]}{list(it.sizes)}{list(it.strides)}cpu"'
        for slot, it in layouts.items()
    )
    lines = [f"def forward({', '.join(['self', *parameters])}):"]
    for at, (operation, site) in enumerate(zip(tape.operations, tape.sites, strict=True)):
        first, *rest = _assignments(operation.results, _statement(tape, operation), f"results{at}")
        lines += [f"    {line}" for line in (f"{first}  # {site}", *rest)]
    return "\n".join([*lines, "    return ()"])
