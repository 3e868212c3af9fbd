"""Which names the code that has run so far could have used, and who is waiting for others."""

import collections
import dis
import functools
from collections.abc import Callable, Iterable
from types import CodeType

Resume = Callable[[], None]

_REFLECTION = frozenset(
    ("getattr", "hasattr", "vars", "__dict__", "__getattribute__", "attrgetter", "asdict", "astuple")
)


@functools.lru_cache(maxsize=4096)
def _strings_in(code: CodeType) -> frozenset[str]:
    constants = (item for constant in code.co_consts for item in (constant if type(constant) is tuple else (constant,)))
    return frozenset(item for item in constants if type(item) is str and item)


@functools.lru_cache(maxsize=4096)
def globals_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The global variables that it uses, and the modules that it imports."""
    instructions = list(dis.get_instructions(code))
    variables = (i.argval for i in instructions if i.opname.endswith("_GLOBAL") or i.opname == "LOAD_NAME")
    return tuple(dict.fromkeys(variables)), tuple(i.argval for i in instructions if i.opname == "IMPORT_NAME")


class Names:
    """Each `when_` method calls `resume` once its condition holds, which may be at once or never."""

    def __init__(self, known: Iterable[str]) -> None:
        self._names = set(known)
        self._codes: set[int] = set()
        self._is_reflective = False
        self._prefixes: tuple[str, ...] = ()  # the strings in code that computes names, as for f"layer{i}"
        self._waiting: dict[object, list[Resume]] = collections.defaultdict(list)

    def enter(self, code: CodeType, is_users: bool) -> None:
        """Strings count as names, since they may be given to getattr."""
        self._codes.add(id(code))
        self._wake(id(code))
        new = {*code.co_names, *_strings_in(code)} - self._names
        if is_users and not _REFLECTION.isdisjoint(code.co_names):
            prefixes = tuple(_strings_in(code))
            self._prefixes += prefixes
            new.update(name for name in self._waiting if isinstance(name, str) and name.startswith(prefixes))
            self._is_reflective = True
        self._names |= new
        for name in sorted(new & self._waiting.keys()):
            self._wake(name)
        if self._is_reflective:
            self._wake(_REFLECTION)

    def when_run(self, code: CodeType, resume: Resume) -> None:
        self._when(id(code) in self._codes, id(code), resume)

    def when_named(self, name: str, resume: Resume) -> None:
        self._when(name in self._names or (isinstance(name, str) and name.startswith(self._prefixes)), name, resume)

    def when_reflective(self, resume: Resume) -> None:
        """Once the user's code may look up attributes by names that it computes."""
        self._when(self._is_reflective, _REFLECTION, resume)

    def when_named_or_reflective(self, name: str, resume: Resume) -> None:
        pending = [resume]

        def once() -> None:
            if pending:
                pending.pop()()

        self.when_named(name, once)
        self.when_reflective(once)

    def _when(self, holds: bool, event: object, resume: Resume) -> None:
        if holds:
            resume()
        else:
            self._waiting[event].append(resume)

    def _wake(self, event: object) -> None:
        for resume in self._waiting.pop(event, ()):
            resume()
