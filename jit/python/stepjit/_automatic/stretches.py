"""Decides for each stretch of a program whether to follow it, record it or leave it to PyTorch.

A *stretch* is the work from one call on one parameter up to a boundary, such as a training step or one action of a
policy. It has an account. Recording and compiling are paid from it, and following pays into it. So does a small
share of the time in PyTorch, which bounds what is lost on a stretch that never comes to pay.
"""

from types import FrameType, FunctionType

from .._following.atlas import Atlas
from .._sites import Site
from .costs import Costs
from .steps import common_functions

_FREE_RECORDINGS, _FREE_COMPILES = 8, 4  # that a stretch may owe
_PASSES_ON_CREDIT = 512  # Code that needs more of them to pay off waits until the rest have gone by.
_SHARE_FOR_TRYING = 0.04  # of its time in PyTorch
_FIRST_PAUSE, _PAUSE_GROWTH = 16, 8  # in passes, after it could not be followed
_FREQUENT_MISSES, _MISS_DECAY = 2.5, 0.9  # so about one pass in four


class Stretch:
    def __init__(self, site: Site) -> None:
        self.site, self.atlas = site, Atlas()
        self.costs = Costs()  # of the latest recording
        self.reason = "it has not come often enough"  # why it was last left to PyTorch
        self.reason_site = site
        self.followed = self.recorded = self.deferred = self.left = 0  # its passes
        self.seconds_left = 0.0  # in PyTorch's operators, if the watcher is timed
        self.outer_frames: int | None = None  # how many enclose all of its passes
        self.function: FunctionType | None = None  # that those call for each pass
        self.model_function: FunctionType | None = None  # the outermost from there on that takes a tensor
        self._frames: list[FrameType] = []
        self._balance = self._allowance = self._missed_gain = self._recent_misses = 0.0
        self._pause, self._next_pause = 0, _FIRST_PAUSE

    def admits(self) -> bool:
        """Whether this pass is to begin a path."""
        if self._pause or self._balance < -self._allowance:
            self._pause = max(self._pause - 1, 0)
            self._note_left()
            return False
        return True

    def find_outer_frames(self, frame: FrameType | None) -> None:
        """They are those that two passes have in common."""
        frames = []
        while frame:
            frames.append(frame)
            frame = frame.f_back
        frames.reverse()
        if self._frames:
            self.outer_frames = count = sum(a is b for a, b in zip(frames, self._frames, strict=False))
            self.function, self.model_function = common_functions(frames[count:], self._frames[count:])
        self._frames = [] if self._frames else frames

    def split_off(self, costs: Costs) -> "Stretch":
        """For the callers of a pass that gains nothing. Others may train the model that these only act with."""
        self._charge(costs, False)
        other = Stretch(self.site)
        other.outer_frames, other.function, other.model_function = self.outer_frames, self.function, self.model_function
        return other

    def note_followed(self) -> None:
        self.followed += 1
        self._balance += self.costs.gain
        self._recent_misses *= _MISS_DECAY
        if self.costs.gain > 0:
            self._next_pause = _FIRST_PAUSE

    def records_new_start(self) -> bool:
        """For a pass whose first call no path has, so that leaving it to PyTorch costs nothing.

        A rare one, such as a short last batch, waits until what it has missed would have paid for its code.
        """
        self._recent_misses += 1
        self._missed_gain += self.costs.gain
        is_due = self._recent_misses > _FREQUENT_MISSES or self._missed_gain > self.costs.compiling
        if self.atlas.paths and not is_due:
            self._give_reason(self.site, "its sizes are rare")
            self._note_left()
            return False
        self._recent_misses = self._missed_gain = 0
        return True

    def note_recorded(self, costs: Costs, has_compiled: bool) -> None:
        self.recorded += 1
        self.costs = costs
        self._charge(costs, has_compiled)
        if costs.gain <= 0:
            self.note_obstacle(self.site, "its operators are too few to gain from compiled code")
        elif self.recorded == 1 and (passes := int(costs.compiling / costs.gain)) > _PASSES_ON_CREDIT:
            self._pause = passes - _PASSES_ON_CREDIT
        elif self._balance < -self._allowance:
            self._give_reason(self.site, "its operators or sizes keep changing")

    def note_deferred(self, costs: Costs, has_compiled: bool) -> None:
        """For a pass that was deferred to its end, although no path can have it."""
        self.deferred += 1
        self._charge(costs, has_compiled)
        self._balance += costs.gain

    def note_abandoned(self, costs: Costs) -> None:
        self._charge(costs, False)
        self._note_left()

    def note_obstacle(self, site: Site, reason: str) -> None:
        """A stretch that is mostly followed may meet one now and then, as when the program saves a checkpoint."""
        self._give_reason(site, reason)
        if self._balance <= 0:
            self._pause, self._next_pause = self._next_pause, _PAUSE_GROWTH * self._next_pause

    def _charge(self, costs: Costs, has_compiled: bool) -> None:
        self._allowance = max(self._allowance, _FREE_RECORDINGS * costs.deferring + _FREE_COMPILES * costs.compiling)
        self._balance = min(self._balance, self._allowance) - costs.deferring - has_compiled * costs.compiling

    def _give_reason(self, site: Site, reason: str) -> None:
        self.reason_site, self.reason = site, reason

    def _note_left(self) -> None:
        self.left += 1
        self._balance += _SHARE_FOR_TRYING * self.costs.eager
