"""Gathers the recordings that may differ only in their loops' counts, and keeps the paths unrolled from them."""

import contextlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from ..._compiling.programs import Programs
from ..._dispatcher import Bare
from ..._native import Path
from ..paths import Recording
from ..terms import Unexplained
from .counts import Counts
from .looped import LoopedPath

_ENOUGH = (3, 6, 10)  # recordings, for one, two and three free counts
_FREE_ATTEMPTS = 12  # after which only every second, fourth, eighth and so on is made
_MAX_LOOPED = 4
_MAX_UNROLLED, _MAX_UNROLLED_CALLS = 128, 1 << 17


@dataclass
class _Kin:
    recordings: dict[int, Recording] = field(default_factory=dict)  # by their numbers of calls; the latest comes last
    attempts: int = 0


def _kinship(recording: Recording) -> Hashable:
    """None unless it has rolled code, and a tape behind each plan."""
    plans = [call.plan for call in recording.calls if call.plan]
    rolled = [family for plan in plans if plan.family and (family := plan.family.program.rolled_family())]
    if not rolled or any(plan.code and not plan.family for plan in plans):
        return None
    return tuple(rolled), tuple(dict.fromkeys([(call.function, call.site) for call in recording.calls]))


class Loops:
    def __init__(self, paths: list[Path]) -> None:
        """`paths` is the atlas's list, where the unrolled ones go too."""
        self._paths = paths
        self._kins: dict[Hashable, _Kin] = {}
        self._looped: list[LoopedPath] = []  # the latest comes first
        self._unrolled: dict[Path, tuple[LoopedPath, Counts]] = {}

    def __bool__(self) -> bool:
        return bool(self._looped)

    def add(self, recording: Recording) -> None:
        if Programs.wrap or (kinship := _kinship(recording)) is None:  # a wrapper needs the tape of what it wraps
            return
        kin = self._kins.setdefault(kinship, _Kin())
        kin.recordings.pop(len(recording.calls), None)
        kin.recordings[len(recording.calls)] = recording
        recordings = list(kin.recordings.values())
        if not recording.is_compiled or len(recordings) < _ENOUGH[0]:
            return
        kin.attempts += 1
        if kin.attempts > _FREE_ATTEMPTS and kin.attempts.bit_count() > 1:
            return
        for count in [count for count in _ENOUGH if count <= len(recordings)]:
            with contextlib.suppress(Unexplained), Bare():
                self._looped = [LoopedPath(recordings[-count:]), *self._looped[: _MAX_LOOPED - 1]]
                return

    def new_path(self, words: Sequence[int]) -> Path | None:
        """For a run that has come to these words, which none of the paths has."""
        for looped in self._looped:
            with contextlib.suppress(Unexplained), Bare():
                if (counts := looped.counts_for(words)) and (looped, counts) not in self._unrolled.values():
                    path = looped.unroll(counts)
                    self._make_room()
                    self._unrolled[path] = looped, counts
                    self._paths.append(path)
                    return path
        return None

    def _make_room(self) -> None:
        """The paths that have not been followed for the longest come last."""
        unrolled = self._unrolled
        while len(unrolled) >= _MAX_UNROLLED or sum(len(path.calls) for path in unrolled) > _MAX_UNROLLED_CALLS:
            self._paths.remove(path := next(path for path in reversed(self._paths) if path in unrolled))
            del unrolled[path]
