"""Makes a proof runnable, as the entry that the extension's dispatcher tries before any Python runs."""

import functools
import sys
from collections.abc import Collection, Hashable, MutableMapping

import torch

from .. import _native
from .._compiling.programs import Binding, Programs, decline
from .._dispatcher import Bare
from .._tape import Slot
from .._tensors import DTYPES
from .proof import Proof
from .script import Guard, Instruction, Operand, Script
from .sources import Obstacle, Opcode, Source
from .storages import allocator

Buffers = MutableMapping[Hashable, _native.Buffer]


class Entry(_native.Entry):
    guards: list[Guard]  # in the order in which they are checked
    pinned: tuple[object, ...]  # its constants
    buffers: Buffers
    calls_seen: int = 0  # when a call last did not fit it
    misses: int = 0  # in a row


def make_entry(proof: Proof, programs: Programs, signature: int, volatile: Collection[str], buffers: Buffers) -> Entry:
    """`buffers` has the memory for gradients that the step's other entries use."""
    tape = proof.fragment.tape
    binding = _compile(proof, programs) if tape.operations else None
    numbers = _choose_numbers(proof, binding) if binding else []
    script = Script(proof.arguments, volatile)
    for source in proof.guards:
        script.guard(source)
    script.guard_identities()
    facts = list(script.facts.values())

    before = [guard.instruction for guard in script.guards]
    # Asking makes PyTorch pass its setting on to OpenMP, which keeps one for each thread.
    before.append(script.compute(_call(torch.get_num_threads)))
    undo = []
    for generator in dict.fromkeys(draw.generator for _, draw in proof.draws):
        state = _call(generator.get_state)
        before.append(script.compute(state))
        undo.append(script.compute(_call(generator.set_state, state)))
    before += [script.compute(source) for source, _ in proof.draws]
    own_buffers = _reuse_memory(proof, script, buffers)
    work = [source for source in proof.work if not script.fold(source)]
    before += [script.compute(source) for source in work if not source.is_late]
    after = [script.compute(source) for source in work if source.is_late]
    tensors = _pass_tensors(proof, script, before)
    arguments, result = [*tensors, *map(script.operand, numbers)], script.operand(proof.result)

    entry = Entry(
        constants=tuple(script.constants),
        facts=[[guard.instruction for guard in fact] for fact in facts],
        before=before,
        function=binding.program.function if binding else None,
        lower=decline,
        arguments=arguments,
        undo=undo,
        after=after,
        result=result,
        registers=script.registers,
        signature=signature,
    )
    entry.guards = [guard for guards in (*facts, script.guards) for guard in guards]
    entry.pinned, entry.buffers = tuple(script.constants), own_buffers
    return entry


def _call(*operands: object) -> Source:
    return Source(Opcode.CALL, operands, None, "")


def _compile(proof: Proof, programs: Programs) -> Binding:
    """The watched call has usually run the very same code."""
    binding = programs.bind(proof.fragment.tape)
    try:
        if not binding.family.obstacle:
            binding.program.function.prepare(binding.lower, *proof.examples, *binding.numbers)
    except _native.Error as error:
        binding.family.obstacle = str(error)
    if binding.family.obstacle:
        raise Obstacle(f"cannot be compiled as a whole: {binding.family.obstacle}", proof.fragment.tape.sites[0])
    return binding


def _choose_numbers(proof: Proof, binding: Binding) -> list[object]:
    """The program takes one number for each group of literals, and has the others baked in, which must stay so."""
    numbers: list[object] = []
    passed: set[object] = set()
    for group, value in zip(binding.program.passed, binding.numbers, strict=True):
        sources = [proof.numbers.get(quantity) if isinstance(quantity, Slot) else None for quantity in group]
        is_passed = sources[0] is not None and all(source is sources[0] for source in sources)
        numbers.append(sources[0] if is_passed else value)
        passed.update(group if is_passed else ())
    for slot, source in proof.numbers.items():
        source.is_fixed |= slot not in passed
    return numbers


def _reuse_memory(proof: Proof, script: Script, shared: Buffers) -> Buffers:
    """Has each output that only `.grad` shows, or nothing, come from a buffer in place of its allocator."""
    buffers: Buffers = {}
    for gradient, (leaf, last) in proof.gradients.items():
        if script.operand(leaf) >= 0:  # the next call has another leaf
            continue
        key = (id(leaf.value), proof.outputs[gradient])
        buffers[key] = shared.get(key) or _native.Buffer(allocator(key[1]), _references_of_owner())
        gradient.operands = (buffers[key].take, last)
    for source in proof.unused:
        source.operands = (_native.Buffer(allocator(proof.outputs[source]), 0).take, None)
    return buffers


@functools.cache
def _references_of_owner() -> int:
    """How many references a tensor's Python object gains by being another's `.grad`."""
    with Bare():
        owner = torch.empty(0, device="cpu")
        held = [torch.empty(0, device="cpu")]  # whether a call counts a variable's reference is up to the compiler
        alone = sys.getrefcount(held[0])
        owner.grad = held[0]
    return sys.getrefcount(held[0]) - alone


def _pass_tensors(proof: Proof, script: Script, before: list[Instruction]) -> list[Operand]:
    """The guard on a tensor also hands it over, which saves a second look at it."""
    tape = proof.fragment.tape
    guards = {it.operands[0]: index for index, it in enumerate(before) if it.opcode is Opcode.TENSOR}
    operands = [script.operand(proof.tensors[slot]) for slot in tape.inputs]
    for position, (slot, operand) in enumerate(zip(tape.inputs, operands, strict=True)):
        if (index := guards.pop(operand, None)) is not None:
            before[index] = before[index]._replace(target=position)
            continue
        dtype, sizes, strides = tape.layouts[slot]
        opcode = Opcode.OUTPUT if proof.tensors[slot] in proof.outputs else Opcode.TENSOR
        detail = (0, DTYPES.index(dtype), len(sizes), *sizes, *strides)
        before.append(Instruction(opcode, (operand,), position, detail=detail))
    return operands
