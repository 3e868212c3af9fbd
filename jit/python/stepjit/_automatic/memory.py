"""What the runs of a watched program keep. They are silent, and compile only what has proved to be worth it."""

from .._compiling.programs import Family
from .._deferring.memory import Memory


class ProgramMemory(Memory):
    defers_all = False  # whether the stretch goes on off all paths

    def __init__(self) -> None:
        super().__init__("program", is_strict=False)
        self.report.is_silent = True

    def awaits_code(self) -> bool:
        return False

    def reason_not_to_compile(self, family: Family) -> str | None:
        is_due = any(it.is_wanted for it in family.with_rolled()) or (self.defers_all and family.sightings > 1)
        return family.obstacle or (None if is_due else "it has not yet come twice")
