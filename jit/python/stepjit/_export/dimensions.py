"""The sizes that an exported step takes at run time."""

import sys
import warnings
from dataclasses import KW_ONLY, dataclass

from .._sites import is_own_file


@dataclass(frozen=True)
class Dim:
    """A size that an exported step takes at run time, under this name. Its bounds are inclusive."""

    name: str
    _: KW_ONLY
    min: int = 1
    max: int | None = None
    multiple_of: int = 1

    def __post_init__(self) -> None:
        if self.min < 1 or self.multiple_of < 1 or not allows(self, ends(self)[0]):
            raise ValueError(f"{self} allows no positive size")


Sizes = dict[str, int]  # by the names of the dimensions


class FixedSizes(Exception):
    """Ends a run in which a symbol has become a number, as a loop's length does."""

    def __init__(self, names: list[str]) -> None:
        self.names = names


def ends(dim: Dim) -> list[int]:
    """The lowest size that it allows, and the highest if there is one."""
    lowest = -(-dim.min // dim.multiple_of) * dim.multiple_of
    return [lowest] if dim.max is None else [lowest, dim.max - dim.max % dim.multiple_of]


def is_single(dim: Dim) -> bool:
    return ends(dim) == [ends(dim)[0]] * 2


def allows(dim: Dim, size: int) -> bool:
    return size >= dim.min and (dim.max is None or size <= dim.max) and size % dim.multiple_of == 0


def warn(message: str) -> None:
    """That a range is narrowed. The warning points to the line that has asked for the export."""
    frame, level = sys._getframe(), 1
    while frame.f_back and is_own_file(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
