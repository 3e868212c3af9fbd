"""Has Python's cycle collector wait while operators are deferred.

A tape is many small objects that all die at its end. A collection before then would take them for old ones, and so
many of those soon set off a pass over the program's whole heap, which takes longer than the recording itself.

Such a pass is often due after the imports, and a training loop that keeps no objects never comes to it. So the first
recordings end with a collection of the young objects alone, where Python would have chosen.
"""

import gc

_PATIENT_THRESHOLD = 1 << 18  # in new objects, which some thousands of operators make
_young_collections = iter(range(64))

_holders: set[int] = set()
_usual: list[int] = []  # the program's own threshold, while ours stands in for it


def put_off(holder: object) -> None:
    if not _holders and 0 < (threshold := gc.get_threshold()[0]) < _PATIENT_THRESHOLD:
        _usual[:] = [threshold]
        gc.set_threshold(_PATIENT_THRESHOLD)
    _holders.add(id(holder))


def resume(holder: object) -> None:
    if id(holder) in _holders:
        _holders.discard(id(holder))
        if not _holders:
            if _usual and gc.isenabled() and next(_young_collections, None) is not None:
                gc.collect(0)
            reset()


def reset() -> None:
    """A threshold that the program has set in the meantime stays."""
    _holders.clear()
    for threshold in _usual[:]:
        _usual.clear()
        if gc.get_threshold()[0] == _PATIENT_THRESHOLD:
            gc.set_threshold(threshold)
