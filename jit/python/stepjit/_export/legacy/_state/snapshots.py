"""What the Python objects that a step can reach held before it ran, to find its effects and to take them back."""

import collections
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...._native import MISSING
from .._script import Operand


class Obstacle(Exception):
    """The step did something to Python's state that compiled calls cannot repeat."""

    def __init__(self, problem: str, name: str = "") -> None:
        super().__init__(problem)
        self.name = name  # of a variable or an attribute, by which to find the user's line


def _is_unchanged(old: object, new: object) -> bool:
    return old is new or (type(old) in (int, float, str) and type(new) is type(old) and repr(old) == repr(new))


class Snapshot:
    """The places of one container."""

    store: Callable[[Any, Any, Any], None] = staticmethod(operator.setitem)
    remove: Callable[[Any, Any], None] = staticmethod(operator.delitem)
    may_grow = True  # and shrink

    def __init__(self, container: Any, operand: Operand, path: str) -> None:
        self.container, self.operand, self.path = container, operand, path
        self.original: dict[Any, Any] = {}
        self.shown: dict[Any, Any] = {}  # where the step sees stand-ins in place of the original

    def read(self) -> dict[Any, Any]:
        raise NotImplementedError

    def path_of(self, key: Any) -> str:
        return f"{self.path}.{key}" if self.path else str(key)

    def show(self, key: Any, value: object) -> None:
        self.shown[key] = value
        self.store(self.container, key, value)

    def changes(self) -> Iterator["Change"]:
        now = self.read()
        for key, old in self.original.items():
            new = now.pop(key, MISSING)
            if not _is_unchanged(self.shown.get(key, old), new):
                yield Change(self, key, new, new is not MISSING or self.may_grow)
        for key, new in now.items():
            yield Change(self, key, new, self.may_grow)

    def restore(self) -> None:
        now = self.read()
        for key in reversed(now):
            if self.original.get(key, MISSING) is MISSING and now[key] is not MISSING:
                self.remove(self.container, key)
        for key, old in self.original.items():
            if old is not MISSING and now.get(key, MISSING) is not old:
                self.store(self.container, key, old)


class Change(NamedTuple):
    snapshot: Snapshot
    key: Any
    value: Any
    is_repeatable: bool

    @property
    def path(self) -> str:
        return self.snapshot.path_of(self.key)


class DictSnapshot(Snapshot):
    def __init__(self, container: Any, operand: Operand, path: str, ignored: frozenset[str] = frozenset()) -> None:
        super().__init__(container, operand, path)
        # A subclass's own methods may do more than store.
        base = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict
        self.store, self.remove = base.__setitem__, base.__delitem__
        self.ignored = ignored
        self.original = self.read()

    def read(self) -> dict[Any, Any]:
        items = dict(dict.items(self.container))
        for key in self.ignored:
            items.pop(key, None)
        return items


class ListSnapshot(Snapshot):
    may_grow = False

    def __init__(self, container: list[Any], operand: Operand, path: str) -> None:
        super().__init__(container, operand, path)
        self.original = self.read()

    def read(self) -> dict[Any, Any]:
        return dict(enumerate(self.container))

    def restore(self) -> None:
        self.container[:] = self.original.values()


class GlobalsSnapshot(Snapshot):
    """Only the variables that were entered in `original`."""

    def read(self) -> dict[Any, Any]:
        return {key: self.container.get(key, MISSING) for key in self.original}


class AttributeSnapshot(Snapshot):
    """Only the attributes that were entered in `original`."""

    store = staticmethod(setattr)
    remove = staticmethod(delattr)

    def read(self) -> dict[Any, Any]:
        return {key: getattr(self.container, key, MISSING) for key in self.original}


class TensorSnapshot(AttributeSnapshot):
    def read(self) -> dict[Any, Any]:
        return dict(vars(self.container)) | super().read()


class CellSnapshot(AttributeSnapshot):
    def path_of(self, key: Any) -> str:
        return self.path


class ClassSnapshot(AttributeSnapshot):
    def read(self) -> dict[Any, Any]:
        return {key: vars(self.container).get(key, MISSING) for key in self.original}


class Fingerprint(NamedTuple):
    """State that can be compared, but not taken apart."""

    path: str
    take: Callable[[], object]
    original: object

    def has_changed(self) -> bool:
        return bool(self.take() != self.original)
