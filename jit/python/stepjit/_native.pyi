"""The extension module, whose source is in ../extension."""

import weakref
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any, TypeVar

import torch

from ._following.paths import Call
from ._skipping.script import Instruction

_T = TypeVar("_T")

__version__: str
MISSING: Any  # stands for an absent item or attribute, and is what an entry gives for a call that it does not fit

class Error(RuntimeError): ...
class DataError(Error, IndexError): ...
class UnsupportedError(Error): ...

def connect(tensor_type: type, dtypes: tuple[torch.dtype, ...], /) -> None: ...
def find_internals(
    first: tuple[torch.Tensor, int, int, int], second: tuple[torch.Tensor, int, int, int], trap: int, /
) -> None:
    """Each sample comes with the addresses of its TensorImpl and storage, and its keys. The first is a plain one."""

def observe_method(descriptor: object, observer: Callable[[Any, Any], None], /) -> None:
    """From now on, `observer(self, args)` is called ahead of this function or method, which is written in C."""

def is_plain(tensor: torch.Tensor, /) -> bool: ...
def is_trapped(tensor: torch.Tensor, /) -> bool: ...
def set_trap(tensor: torch.Tensor, is_set: bool, /) -> None: ...
def configure_following(
    handlers: dict[Any, Callable[..., Any] | bool | None],
    modes: tuple[object, ...],
    atoms: tuple[type, ...],
    plain: tuple[type, ...],
    allocate: Callable[..., torch.Tensor],
    skip_trap: Callable[[bool], None],
    terms: tuple[type, type],
    traits: dict[Any, int],
    /,
) -> None:
    """See `Following` in follower.h."""

def open_entrances(
    mode_stack: tuple[Callable[..., Any], ...],
    size: type,
    attributes: tuple[Any, ...],
    operators: dict[Any, Any],
    handler: Callable[..., Any],
    /,
) -> None: ...
def apply_term(kind: int, a: int, b: int, /) -> int: ...
def trace_aside(function: Callable[[Tracer, tuple[Value, ...]], list[Value]], /) -> None:
    """Calls it in a trace that is then dropped."""

def has_operator(name: str, /) -> bool: ...
def layout(tensor: torch.Tensor, /) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """The index of its dtype, its sizes and its strides, as guards see them."""

def signature(args: tuple[Any, ...], kwargs: dict[str, Any] | None, /) -> int:
    """A hash of the sizes of the tensors among a call's arguments."""

def pack(*items: object) -> tuple[object, ...]: ...
def draw_mask(state: torch.Tensor, mask: torch.Tensor, p: float, /) -> None:
    """Fills a flat bool tensor as `bernoulli_(p)` would, and advances `state`, from `Generator.get_state()`."""

def trim_heap() -> None:
    """Gives the free pages of the heap back to the system."""

def use_huge_pages(address: int, size: int, /) -> None:
    """Asks the system to back this memory with huge pages when it is first written."""

def totals() -> tuple[int, float]:
    """The number of compiles, and their seconds."""

def optimizers() -> list[tuple[str, int, list[tuple[str, bool]]]]:
    """Each one's operator, its number of states, and the names of its settings with whether they are switches."""

def evictions() -> int:
    """The number of variants that have made room for others."""

def save_graph(
    path: bytes,
    lower: Callable[[Tracer, tuple[Value, ...]], list[Value]],
    inputs: list[tuple[str, object]],
    first_stored: int,
    constants: list[tuple[str, object]],
    dimensions: list[tuple[str, int, str, int, int, int]],
    /,
) -> None:
    """`lower` takes the inputs and then the constants. The inputs from `first_stored` on are stored with the latter."""

def export(
    path: bytes,
    lower: Callable[[Tracer, tuple[Value, ...]], list[Value]],
    arguments: list[tuple[str, object]],
    state: list[tuple[str, torch.Tensor]],
    dimensions: list[tuple[str, int, str, int, int, int]],
    results: list[str],
    name: str | None,
    target: str | None,
    cpu: str | None,
    embed_state: bool,
    max_workspace: int,
    max_turns: int,
    /,
) -> None:
    """sj_export. A dimension is an argument's name and its index there, then its own name, min, max and multiple."""

class Value:
    """A tensor or a number in a trace."""

    def layout(self) -> tuple[torch.dtype, tuple[int, ...], tuple[int, ...]] | None:
        """For the arguments that are being traced. None for a number."""

    def sizes(self) -> tuple[Any, ...] | None:
        """As formulas: a SymKind, then a constant's value, a symbol's index or the operands. One of reals is None."""

class Tracer:
    def symbol(self, hint: int, least: int, /) -> Value: ...
    def guards(self) -> tuple[Any, ...]:
        """As formulas."""

    def apply(self, name: str, /, *args: object, **kwargs: object) -> Any:
        """Records nothing if it raises."""

    def locate(self, file: str, line: int, /) -> None: ...
    def arrange(self, tensor: Value, order: tuple[int, ...], /) -> Value:
        """A dense copy whose dimensions lie in this order, from the outermost."""

    def use_random_state(self, state: Value, /) -> None: ...

class Function:
    """Compiled variants. Numbers among the arguments are dynamic, and so are these (argument, dimension) pairs."""

    def __new__(cls, name: str, dynamic_sizes: list[tuple[int, int]], /) -> Function: ...
    def __call__(self, lower: Callable[[Tracer, tuple[Value, ...]], list[Value] | None], /, *args: object) -> None: ...
    @property
    def compiles(self) -> int: ...
    def prepare(self, lower: Callable[..., object], /, *arguments: object) -> None:
        """Compiles what such a call would run."""

    def profile(self, as_trace: bool, /) -> str: ...

class Path:
    """follower.h describes the tables."""

    calls: tuple[Call, ...]
    def __new__(
        cls,
        calls: tuple[Call, ...],
        shortcuts: tuple[object, ...],
        words: bytes,
        is_fixed: bytes,
        checkpoints: bytes,
        terms: bytes,
        /,
    ) -> Path: ...

class Follower:
    """follower.h describes the fields."""

    paths: list[Path] | None
    path: Path | None
    position: int
    word_count: int
    lock: Any
    depth: int
    registers: list[weakref.ref[torch.Tensor]]
    held: dict[int, torch.Tensor]
    leaves: list[torch.Tensor]
    numbers: list[Any]
    made: dict[int, torch.Tensor]
    is_idle: bool
    is_alert: bool
    sets_aside: bool
    is_timed: bool
    has_had_grad: bool
    is_watcher: bool
    patience: int
    plain_seconds: float
    def __torch_function__(self, function: Any, types: tuple[type, ...], args: Any, kwargs: Any = None, /) -> Any: ...
    def call(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None, otherwise: str = "defer", /
    ) -> Any:
        """Follows the call, or else gives it to the method of that name."""

    def describe(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> bool: ...
    def finish_recorded(self, result: object, has_run: bool, /) -> bool:
        """Adds a call's last words. Gives a register to each new tensor in its result, and sets its trap."""

    def words(self) -> tuple[bytes, bytes]:
        """Their values and their kinds."""

    def note_write(self, tensor: torch.Tensor, /) -> None: ...
    def fill(self, nest: _T, /) -> _T:
        """With values in place of the terms of the run's path."""

    def make(self, recipe: object, /) -> Any: ...
    def register_of(self, tensor: torch.Tensor, /) -> int | None: ...
    def has_dropped(self, slots: tuple[int, ...], /) -> bool:
        """Whether nothing but `made` reaches the memory of these."""

    def are_gone(self, results: list[tuple[int, int | None]], /) -> bool:
        """Whether nothing but the follower holds these registers. Each comes with its root."""

    def forget(self) -> None:
        """Clears the traps, and empties all the fields."""

class Entry:
    failed_at: int  # where in `facts` and then `before` the latest call that did not fit stopped
    def __init__(
        self,
        *,
        constants: tuple[object, ...],
        facts: list[list[Instruction]],
        before: list[Instruction],
        function: Callable[..., None] | None,
        lower: Callable[[Tracer, tuple[Value, ...]], list[Value] | None] | None,
        arguments: list[int],
        undo: list[Instruction],
        after: list[Instruction],
        result: int,
        registers: int,
        signature: int,
    ) -> None: ...
    @property
    def calls(self) -> int: ...
    @property
    def signature(self) -> int: ...

class Buffer:
    def __new__(cls, allocate: Callable[[], torch.Tensor], references_of_owner: int, /) -> Buffer: ...
    def take(self, grad: torch.Tensor | None, /) -> torch.Tensor:
        """The tensor that it gave last, if nothing but the `.grad` that is being replaced can reach that."""

KNOWS_FRAMES: bool  # without it, the next four are absent

def operands(frame: FrameType, depth: int, count: int, /) -> tuple[Any, ...]:
    """The top of a running frame's stack, which must be `depth` deep. An empty place gives MISSING."""

def distinguish_operand(frame: FrameType, depth: int, /) -> None:
    """Applies `distinct` to the top of that stack."""

def variable(frame: FrameType, index: int, /) -> Any: ...
def call_untraced(function: Callable[..., Any], /, *args: Any) -> Any:
    """No tracer hears of what the function does."""

def intercept(function: FunctionType, handler: Callable[..., object], runs: dict[int, Any], /) -> None: ...
def callers() -> int: ...
def stop_intercepting(function: FunctionType, /) -> None: ...
def function_of(frame: FrameType, /) -> FunctionType: ...
def distinct(value: _T, /) -> _T:
    """For an int or a float, an equal one that is a new object, even if it is small. Anything else as it is."""

def class_attribute(kind: type, name: str, /) -> Any:
    """What the class or one of its bases has under this name, or MISSING."""

def is_mutable_class(kind: type, /) -> bool: ...
def class_version(kind: type, /) -> int:
    """A number that the class loses when it or a base changes, or 0."""

def instance_dict(value: object, /) -> dict[str, Any] | None: ...
def is_generic_lookup(getattribute: object, /) -> bool: ...
def is_same(a: object, b: object, /) -> bool:
    """Whether a guard would take one for the other."""

class Dispatcher:
    """Calling it runs the first entry that fits, or else `self._miss(args, kwargs)`."""

    @property
    def _entries(self) -> list[Any]: ...
