"""Keeps a step's resident memory to what its compiled code writes.

Most pending tensors are never written, and cost nothing as long as their pages are untouched. But if large results
went back to the heap, they would land elsewhere in each call, until all of it was resident. So a large result takes
over the memory of one that the last tape made, if that has been dropped. It also spares the page faults.
"""

import collections
import sys
from collections.abc import Iterable

from torch import Tensor, UntypedStorage

from .. import _native, _torch

LARGE_BYTES = 1 << 16


class Pages:
    def __init__(self) -> None:
        self._latest: list[UntypedStorage] = []
        self._earlier: dict[int, list[UntypedStorage]] = {}  # by size

    def end_tape(self) -> None:
        """A tape without large results changes nothing, so that what follows an optimizer's step costs no pages."""
        if self._latest:
            self._earlier = collections.defaultdict(list)
            while self._latest:
                storage = self._latest.pop()
                self._earlier[storage.nbytes()].append(storage)

    def provide(self, outputs: Iterable[Tensor]) -> None:
        """For large tensors that are about to be written for the first time."""
        for output in outputs:
            storage = output.untyped_storage()
            candidates = self._earlier.get(storage.nbytes(), [])
            while candidates:
                is_alone = (
                    sys.getrefcount(candidates[-1]) == 2
                )  # the list's and the call's; a variable may lend its own
                spare = candidates.pop()
                if is_alone and _is_spare(spare, storage.nbytes()):
                    _torch.swap_data_ptr(storage, spare)
                    break
            else:
                _native.use_huge_pages(storage.data_ptr(), storage.nbytes())
            self._latest.append(storage)


def _is_spare(storage: UntypedStorage, size: int) -> bool:
    is_dropped = _torch.storage_use_count(_torch.cdata(storage)) == 1
    return (
        is_dropped
        and not vars(storage)
        and storage.nbytes() == size
        and storage.resizable()
        and not storage.is_shared()
    )
