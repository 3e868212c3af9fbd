"""The paths that begin at one place, and the recordings that they are made of."""

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass, field

from .._native import Path
from .._sites import Site
from .generalising import Generaliser
from .loops.kin import Loops
from .paths import Recording
from .terms import Unexplained

# Past any of the first three limits, the atlas starts anew.
_MAX_PATHS = 256
_MAX_CALLS = 1 << 17  # in all recordings
_MAX_SPARE_BYTES = 1 << 27
_MAX_RECORDINGS = 12  # of one structure
_MAX_OBSTACLES = 16


@dataclass
class _Kind:
    """The recordings that have one structure, and each of their paths with those that it serves."""

    recordings: list[Recording] = field(default_factory=list)
    paths: dict[Path, set[Recording]] = field(default_factory=dict)


class Atlas:
    def __init__(self) -> None:
        self.obstacles: dict[str, None] = {}  # why some stretches cannot be followed
        self._start_anew()

    def _start_anew(self) -> None:
        self.paths: list[Path] = []  # the latest to be followed comes first
        self.loops = Loops(self.paths)
        self._kinds: dict[Hashable, _Kind] = {}
        self._calls = self._spare_bytes = 0

    def note_obstacle(self, site: Site, reason: str) -> None:
        self.obstacles[f"{site}: {reason}"] = None
        if len(self.obstacles) > _MAX_OBSTACLES:
            del self.obstacles[next(iter(self.obstacles))]

    def add(self, recording: Recording) -> None:
        """Its path also serves as many of the earlier recordings as can be explained."""
        if len(self.paths) >= _MAX_PATHS or self._calls > _MAX_CALLS or self._spare_bytes > _MAX_SPARE_BYTES:
            self._start_anew()
        kind = self._kinds.setdefault(recording.structure(), _Kind())
        if kind.recordings:
            recording.tape.operations = kind.recordings[0].tape.operations  # which are equal, and large
        kind.recordings = [*kind.recordings[1 - _MAX_RECORDINGS :], recording]
        self._calls += len(recording.calls)
        self.loops.add(recording)
        if not recording.is_compiled:
            return
        for count in sorted({len(kind.recordings), min(2, len(kind.recordings)), 1}, reverse=True):
            with contextlib.suppress(Unexplained):
                return self._add_path(kind, kind.recordings[-count:])

    def _add_path(self, kind: _Kind, recordings: list[Recording]) -> None:
        generaliser = Generaliser(recordings)
        path, served = generaliser.path(), set(recordings)
        replaced = [old for old, its in kind.paths.items() if its <= served]
        kind.paths = {old: its for old, its in kind.paths.items() if old not in replaced} | {path: served}
        self.paths[:] = [path, *(old for old in self.paths if old not in replaced)]
        self._spare_bytes += generaliser.spare_bytes
