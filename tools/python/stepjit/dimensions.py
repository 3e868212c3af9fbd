"""The sizes that an exported step takes at run time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dim:
    """A size that an exported step takes at run time, under this name. Its bounds are inclusive."""

    name: str
    min: int = 1
    max: int | None = None
    multiple_of: int = 1

    def __post_init__(self) -> None:
        if self.min < 1 or self.multiple_of < 1 or not self.allows(self.ends()[0]):
            raise ValueError(f"{self} allows no positive size")

    def ends(self) -> list[int]:
        """The lowest size that it allows, and the highest if there is one."""
        lowest = -(-self.min // self.multiple_of) * self.multiple_of
        return [lowest] if self.max is None else [lowest, self.max - self.max % self.multiple_of]

    def allows(self, size: int) -> bool:
        return size >= self.min and (self.max is None or size <= self.max) and size % self.multiple_of == 0


Sizes = dict[str, int]  # by the names of the dimensions
