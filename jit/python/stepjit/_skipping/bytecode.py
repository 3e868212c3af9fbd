"""Decodes a code object, and works out how deep the value stack is before each instruction.

A running frame keeps its stack pointer in a register, so the depth is what lets a tracer find the operands.
"""

import dis
import sys
import weakref
from types import CodeType
from typing import Any, NamedTuple

from .sources import words

# The target of END_ASYNC_FOR is only there for tracers.
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs)) - {dis.opmap["END_ASYNC_FOR"]}
_NAMED_BY_TEXT = words("BINARY_OP CALL_INTRINSIC_1 LOAD_SPECIAL")
_ENDS_OF_BLOCKS = words(
    "RETURN_VALUE RETURN_CONST RAISE_VARARGS RERAISE JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT"
)


class Instruction(NamedTuple):
    name: str
    number: int  # its argument as the bytecode has it
    value: Any  # what that stands for: a name, a constant, an operator's symbol
    depth: int
    keywords: tuple[str, ...]  # of a call, where an earlier instruction has named them


Instructions = dict[int, Instruction]  # by the offset at which a tracer first hears of each

_decoded: weakref.WeakKeyDictionary[CodeType, Instructions] = weakref.WeakKeyDictionary()


def decode(code: CodeType) -> Instructions:
    if code not in _decoded:
        _decoded[code] = _decode(code)
    return _decoded[code]


def _decode(code: CodeType) -> Instructions:
    bytecode: Any = dis.Bytecode(code)
    listing = list(bytecode)
    depths = _depths(listing, {entry.target: entry.depth + entry.lasti + 1 for entry in bytecode.exception_entries})
    if not all(0 <= depth <= code.co_stacksize for depth in depths.values()):
        raise ValueError(f"the stack of {code.co_name} does not add up")
    instructions: Instructions = {}
    start, keywords = None, ()
    for it in listing:
        start = it.offset if start is None else start
        if it.opname == "EXTENDED_ARG":
            continue
        if it.opname == "KW_NAMES":
            keywords = code.co_consts[it.arg]
        if start in depths:
            value = it.argrepr if it.opname in _NAMED_BY_TEXT else it.argval
            name = "BINARY_SUBSCR" if (it.opname, it.argrepr) == ("BINARY_OP", "[]") else it.opname
            instructions[start] = Instruction(name, it.arg or 0, value, depths[start], keywords)
        start, keywords = None, () if it.opname == "CALL" else keywords
    return instructions


def _depths(listing: list[dis.Instruction], handlers: dict[int, int]) -> dict[int, int]:
    index_of = {it.offset: index for index, it in enumerate(listing)}
    depths: dict[int, int] = {}
    work = [(0, 0), *handlers.items()]
    while work:
        offset, depth = work.pop()
        if offset in depths:
            continue
        depths[offset] = depth
        it = listing[index_of[offset]]
        if it.opcode in _JUMPS:
            work.append((it.argval, depth + _effect(it, jumps=True)))
        if it.opname not in _ENDS_OF_BLOCKS:
            work.append((listing[index_of[offset] + 1].offset, depth + _effect(it, jumps=False)))
    return depths


def _effect(it: dis.Instruction, jumps: bool) -> int:
    if it.opname == "RETURN_GENERATOR":  # the value that first resumes it, which `dis` counts only since 3.13
        return 1
    if sys.version_info < (3, 12) and it.opname in ("PRECALL", "CALL"):  # `dis` has the first pop the arguments
        return 0 if it.opname == "PRECALL" else -1 - it.argval  # type: ignore[no-any-return,unused-ignore]
    return dis.stack_effect(it.opcode, it.arg, jump=jumps)
