"""Tells whether the step's own Python stands ready to catch an operator's exception.

An error in the data surfaces when its fragment runs. Inside such a `try` or `with` that must be at once.
"""

import dis
import functools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from .._sites import is_library_file, is_own_file

_BROAD_ENOUGH = frozenset(
    ("BaseException", "Exception", "RuntimeError", "LookupError", "IndexError", "LinAlgError", "DataError", "Error")
)


def _handlers_of(entries: list[Any], offset: int) -> Iterator[int]:
    """Where an exception from this instruction goes, from the innermost handler outwards."""
    seen = {offset}
    while entry := next((it for it in entries if it.start <= offset < it.end and it.target not in seen), None):
        seen.add(offset := entry.target)
        yield offset


def _names_broad_error(instructions: Iterable[dis.Instruction]) -> bool:
    return any(type(it.argval) is str and it.argval in _BROAD_ENOUGH for it in instructions)


def _is_within(inner: Any, outer: Any) -> bool:
    """For the positions of two instructions in the source."""
    if None in (inner.lineno, outer.lineno):
        return False
    return bool(outer.lineno <= inner.lineno <= outer.end_lineno)


@functools.lru_cache(maxsize=1 << 14)
def _catches(code: CodeType, offset: int) -> bool:
    """The `except` clauses of one `try` are the instructions that share the clean-up of its handler."""
    bytecode: Any = dis.Bytecode(code)
    entries = bytecode.exception_entries
    for start in _handlers_of(entries, offset):
        clean_up = next(_handlers_of(entries, start), None)
        ranges = [range(it.start, it.end) for it in entries if it.target == clean_up]
        clauses = [it for it in bytecode if it.offset >= start and any(it.offset in each for each in ranges)]
        names = [it.opname for it in clauses]
        if names[:2] == ["PUSH_EXC_INFO", "POP_TOP"]:  # a bare one
            return True
        if "CHECK_EXC_MATCH" in names and _names_broad_error(clauses):
            return True
        if names[:2] == ["PUSH_EXC_INFO", "WITH_EXCEPT_START"]:  # as in `with suppress(IndexError):`
            header = (it for it in bytecode if it.offset < offset and _is_within(it.positions, clauses[1].positions))
            if _names_broad_error(header):
                return True
    return False


def is_caught(outer_frames: int) -> bool:
    """The error would surface inside the frames that enclose all of a loop's turns, but for the innermost of them."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and not (frame.f_code.co_name == "run_step" and is_own_file(frame.f_code.co_filename)):
        frames.append(frame)
        frame = frame.f_back
    places = [(frame.f_code, frame.f_lasti) for frame in frames[: len(frames) - max(outer_frames - 1, 0)]]
    return any(
        code.co_exceptiontable and not is_library_file(code.co_filename) and _catches(code, at) for code, at in places
    )
