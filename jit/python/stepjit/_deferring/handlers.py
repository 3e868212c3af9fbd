"""Tells whether the step's own Python stands ready to catch an operator's exception.

An error in the data surfaces when its fragment runs. Inside such a `try` that must be at once.
"""

import dis
import functools
import sys
from types import CodeType, FrameType

from .._sites import is_library_file, is_own_file

_BROAD_ENOUGH = frozenset(
    ("BaseException", "Exception", "RuntimeError", "LookupError", "IndexError", "LinAlgError", "DataError", "Error")
)


@functools.lru_cache(maxsize=1 << 14)
def _catches(code: CodeType, offset: int) -> bool:
    bytecode = dis.Bytecode(code)
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    seen = set()
    while (target := next((it.target for it in entries if it.start <= offset < it.end), None)) not in (None, *seen):
        seen.add(target)
        clauses = next((it for it in entries if it.start == target), None)
        body = [it for it in bytecode if clauses and clauses.start <= it.offset < clauses.end]
        if [it.opname for it in body[:2]] == ["PUSH_EXC_INFO", "POP_TOP"]:
            return True
        if any(it.opname == "CHECK_EXC_MATCH" for it in body):
            handler = (
                it
                for it in bytecode
                for entry in entries
                if entry.target == clauses.target and entry.start <= it.offset < entry.end
            )  # type: ignore[union-attr]
            if any(
                it.opname.startswith("LOAD_") and isinstance(it.argval, str) and it.argval in _BROAD_ENOUGH
                for it in handler
            ):
                return True
        offset = target  # type: ignore[assignment]
    return False


def is_caught() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        if code.co_name == "run_step" and is_own_file(code.co_filename):
            return False
        if code.co_exceptiontable and not is_library_file(code.co_filename) and _catches(code, frame.f_lasti):
            return True
        frame = frame.f_back
    return False
