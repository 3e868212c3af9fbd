"""What each instruction of Python reads and does, given its operands just before it runs.

An instruction that is in neither `_INERT` nor `_RULES` is an obstacle.
"""

import builtins
import importlib.util
import operator
import sys
import types
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import Tensor

from .. import _native
from .._native import MISSING, class_attribute
from .._sites import is_library_file
from .bytecode import Instruction
from .calls import Calls
from .heap import CELL_CONTENTS, CONTAINERS, members_of
from .sources import Obstacle, Opcode, Then, is_a, is_atom, is_number, words

# These only move references between the stack, the frame's variables and objects that the frame has just made.
_INERT = words(
    """NOP RESUME POP_TOP PUSH_NULL COPY SWAP END_FOR END_SEND PRECALL KW_NAMES RETURN_VALUE RETURN_CONST YIELD_VALUE
    RETURN_GENERATOR LOAD_CONST LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_AND_CLEAR LOAD_FAST_LOAD_FAST STORE_FAST DELETE_FAST
    STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST LOAD_CLOSURE MAKE_CELL COPY_FREE_VARS SET_FUNCTION_ATTRIBUTE BUILD_TUPLE
    BUILD_LIST BUILD_SLICE BUILD_STRING BUILD_CONST_KEY_MAP LIST_APPEND LIST_TO_TUPLE JUMP_FORWARD JUMP_BACKWARD
    JUMP_BACKWARD_NO_INTERRUPT POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NONE POP_JUMP_BACKWARD_IF_NONE
    POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_NOT_NONE FOR_ITER SEND CLEANUP_THROW PUSH_EXC_INFO POP_EXCEPT
    CHECK_EXC_MATCH RERAISE LOAD_ASSERTION_ERROR WITH_EXCEPT_START LOAD_FAST_BORROW LOAD_FAST_BORROW_LOAD_FAST_BORROW
    LOAD_SMALL_INT NOT_TAKEN POP_ITER"""
)
_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_IMPORT = builtins.__import__

Rule = Callable[["Interpreter", FrameType, Instruction], Then]
_RULES: dict[str, Rule] = {}


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def is_inert(instruction: Instruction) -> bool:
    return instruction.name in _INERT


def _top(frame: FrameType, instruction: Instruction, count: int = 1) -> tuple[Any, ...]:
    return _native.operands(frame, instruction.depth, count)


class Interpreter:
    def __init__(self, calls: Calls) -> None:
        self.calls, self.objects, self.heap, self.tensors = calls, calls.objects, calls.heap, calls.tensors
        self._fresh_functions: set[int] = set()  # no old object can have had the address of a fresh one
        self._entered: set[int] = set()
        self._codes: dict[int, types.CodeType] = {}

    def enter(self, frame: FrameType) -> None:
        function, heap = _native.function_of(frame), self.heap
        self._codes[id(frame.f_code)] = frame.f_code
        if id(function) in self._fresh_functions or id(function) in self._entered:
            return
        self._entered.add(id(function))
        name, is_internal = function.__qualname__, is_library_file(frame.f_code.co_filename)
        if function.__code__ is not frame.f_code:
            raise Obstacle(f"replaces the code of {name}")
        heap.hold(function, name, is_internal)
        parts = (function.__code__, function.__defaults__, function.__kwdefaults__)
        heap.check(Opcode.FUNCTION, f"the code of {name}", function, *parts)
        heap.hold_namespace(frame.f_globals, is_internal)
        heap.hold_namespace(frame.f_builtins, is_internal=True)
        defaults = f"the defaults of {function.__name__}"  # which names an exported step's state, so it must stay
        for index, default in enumerate(function.__defaults__ or ()):
            if not is_atom(default):
                heap.hold(default, f"{defaults}[0][{index}]")
        if function.__kwdefaults__:
            heap.read_all(heap.hold(function.__kwdefaults__, f"{defaults}[1]", is_internal).value)
        for variable, cell in zip(frame.f_code.co_freevars, function.__closure__ or (), strict=True):
            heap.hold(cell, variable, is_internal)

    def execute(self, frame: FrameType, instruction: Instruction) -> Then:
        """May give a function to call with the instruction's result."""
        if instruction.name not in _RULES:
            raise Obstacle(f"runs the instruction {instruction.name}")
        return _RULES[instruction.name](self, frame, instruction)

    def fix_constants(self) -> None:
        """A number that is also a constant of the code may have reached its uses from there."""
        work = [constant for code in self._codes.values() for constant in code.co_consts]
        while work:
            constant = work.pop()
            if type(constant) in (tuple, frozenset):
                work += constant
            elif is_number(constant):
                self.heap.fix(constant)

    # Variables

    @_rule("LOAD_COMMON_CONSTANT")
    def _load_builtin(self, frame: FrameType, it: Instruction) -> Then:
        """Python inlines a call such as `any(x for x in y)` if the global is this very object."""
        return self.heap.fix

    @_rule("LOAD_GLOBAL")
    def _load_global(self, frame: FrameType, it: Instruction) -> Then:
        if self.heap.item(frame.f_globals, it.value) is MISSING:
            self.heap.item(frame.f_builtins, it.value)
        return None

    @_rule("STORE_GLOBAL")
    def _store_global(self, frame: FrameType, it: Instruction) -> Then:
        self.heap.store(Opcode.ITEM, frame.f_globals, it.value)
        return None

    @_rule("LOAD_DEREF")
    def _load_cell(self, frame: FrameType, it: Instruction) -> Then:
        cell = _native.variable(frame, it.number)
        if self.heap.find(cell):
            self.heap.field(cell, CELL_CONTENTS)
        return None

    @_rule("STORE_DEREF")
    def _store_cell(self, frame: FrameType, it: Instruction) -> Then:
        self.heap.store(Opcode.FIELD, _native.variable(frame, it.number), CELL_CONTENTS)
        return None

    @_rule("DELETE_DEREF")
    def _delete_cell(self, frame: FrameType, it: Instruction) -> Then:
        self.heap.require_fresh(_native.variable(frame, it.number))
        return None

    @_rule("IMPORT_NAME")
    def _import(self, frame: FrameType, it: Instruction) -> Then:
        heap, (level, _) = self.heap, _top(frame, it, 2)
        name = it.value
        if level:
            name = importlib.util.resolve_name("." * level + name, heap.item(frame.f_globals, "__package__"))
        heap.hold(sys.modules, "sys.modules", is_internal=True)
        modules = [heap.item(sys.modules, each) for each in (name, name.partition(".")[0])]
        if heap.item(frame.f_builtins, "__import__") is not _IMPORT or any(module is MISSING for module in modules):
            raise Obstacle(f"imports {name}")
        return None

    # Attributes and items

    @_rule("LOAD_ATTR LOAD_METHOD IMPORT_FROM")
    def _load_attribute(self, frame: FrameType, it: Instruction) -> Then:
        (value,) = _top(frame, it)
        self.objects.load_attribute(value, it.value)
        return None

    @_rule("LOAD_SUPER_ATTR")
    def _load_inherited(self, frame: FrameType, it: Instruction) -> Then:
        function, after, value = _top(frame, it, 3)
        if function is not super:
            raise Obstacle("has its own super()")
        self.objects.load_inherited(after, value, it.value)
        return None

    @_rule("STORE_ATTR")
    def _store_attribute(self, frame: FrameType, it: Instruction) -> Then:
        new, value = _top(frame, it, 2)
        return self.calls.call_special(value, "__setattr__", (it.value, new))

    @_rule("DELETE_ATTR")
    def _delete_attribute(self, frame: FrameType, it: Instruction) -> Then:
        return self.calls.call_special(_top(frame, it)[0], "__delattr__", (it.value,))

    @_rule("BINARY_SUBSCR BINARY_SLICE")
    def _load_item(self, frame: FrameType, it: Instruction) -> Then:
        value, key = self._subscript(frame, it)
        if is_a(value, type) and class_attribute(type(value), "__getitem__") is MISSING:
            self.objects.consume(value)  # as in list[int]
            return None
        return self.calls.call_special(value, "__getitem__", (key,))

    @_rule("STORE_SUBSCR STORE_SLICE")
    def _store_item(self, frame: FrameType, it: Instruction) -> Then:
        value, key = self._subscript(frame, it)
        new = _top(frame, it, 4 if it.name == "STORE_SLICE" else 3)[0]
        return self.calls.call_special(value, "__setitem__", (key, new))

    @_rule("DELETE_SUBSCR")
    def _delete_item(self, frame: FrameType, it: Instruction) -> Then:
        value, key = self._subscript(frame, it)
        return self.calls.call_special(value, "__delitem__", (key,))

    def _subscript(self, frame: FrameType, it: Instruction) -> tuple[Any, ...]:
        if not it.name.endswith("SLICE"):
            return _top(frame, it, 2)
        value, start, stop = _top(frame, it, 3)
        return value, slice(start, stop)

    # Operators

    @_rule("BINARY_OP COMPARE_OP")
    def _binary(self, frame: FrameType, it: Instruction) -> Then:
        left, right = operands = _top(frame, it, 2)
        is_in_place = it.name == "BINARY_OP" and it.value.endswith("=")
        symbol = it.value[:-1] if is_in_place else it.value
        if is_in_place and is_a(left, (dict, list, set)):
            self.heap.require_fresh(left)
        if is_a(left, Tensor) or is_a(right, Tensor):
            return self.tensors.operate(symbol, operands, self.objects.consume)
        if symbol == "+" and type(left) in (list, tuple) and type(right) in (list, tuple):
            self.heap.read_all(left)
            self.heap.read_all(right)
        elif symbol in _OPERATORS:
            return self.calls.compute(_OPERATORS[symbol], operands)
        else:
            self.objects.consume(left, right)
        return None

    @_rule("UNARY_NEGATIVE")
    def _negate(self, frame: FrameType, it: Instruction) -> Then:
        return self.calls.compute(operator.neg, _top(frame, it))

    @_rule("UNARY_POSITIVE UNARY_INVERT FORMAT_SIMPLE CONVERT_VALUE SET_UPDATE")
    def _consume(self, frame: FrameType, it: Instruction) -> Then:
        self.objects.consume(*_top(frame, it))
        return None

    @_rule("FORMAT_VALUE FORMAT_WITH_SPEC")
    def _format(self, frame: FrameType, it: Instruction) -> Then:
        has_spec = it.name == "FORMAT_WITH_SPEC" or bool(it.number & 4)
        self.objects.consume(*_top(frame, it, 1 + has_spec))
        return None

    @_rule("CALL_INTRINSIC_1")
    def _intrinsic(self, frame: FrameType, it: Instruction) -> Then:
        if it.value == "INTRINSIC_UNARY_POSITIVE":
            self.objects.consume(*_top(frame, it))
        elif it.value not in ("INTRINSIC_LIST_TO_TUPLE", "INTRINSIC_STOPITERATION_ERROR"):
            raise Obstacle(f"runs the instruction {it.value}")
        return None

    @_rule("IS_OP")
    def _is(self, frame: FrameType, it: Instruction) -> Then:
        """Guards keep other objects apart, or together, but know these by their values alone."""
        left, right = _top(frame, it, 2)
        is_value = type(left) is type(right) and (is_number(left) or is_a(left, (tuple, slice, types.MethodType)))
        if is_value and (self.heap.find(left) or self.heap.find(right)):
            raise Obstacle(f"compares two objects of the class {type(left).__name__} by identity")
        return None

    @_rule("CONTAINS_OP")
    def _contains(self, frame: FrameType, it: Instruction) -> Then:
        key, container = _top(frame, it, 2)
        method = class_attribute(type(container), "__contains__")
        if is_a(container, CONTAINERS) or type(method) is types.FunctionType:
            self.objects.may_call_back = True
            return self.calls.call_special(container, "__contains__", (key,))
        self.objects.consume(key, container)
        return None

    @_rule(
        """TO_BOOL UNARY_NOT POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP
        POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE"""
    )
    def _test(self, frame: FrameType, it: Instruction) -> Then:
        self.objects.test(*_top(frame, it))
        return None

    # Containers

    @_rule("GET_ITER GET_YIELD_FROM_ITER UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND")
    def _iterate(self, frame: FrameType, it: Instruction) -> Then:
        self.objects.iterate(*_top(frame, it))
        return None

    @_rule("DICT_MERGE DICT_UPDATE")
    def _merge(self, frame: FrameType, it: Instruction) -> Then:
        self.objects.merge(*_top(frame, it))
        return None

    @_rule("BUILD_MAP MAP_ADD BUILD_SET SET_ADD")
    def _hash(self, frame: FrameType, it: Instruction) -> Then:
        width = 2 if "MAP" in it.name else 1
        for key in _top(frame, it, width * (it.number if it.name.startswith("BUILD") else 1))[::width]:
            self.objects.hash(key)
        return None

    # Calls

    @_rule("MAKE_FUNCTION")
    def _make_function(self, frame: FrameType, it: Instruction) -> Then:
        return lambda function: self._fresh_functions.add(id(function))

    @_rule("CALL CALL_KW")
    def _call(self, frame: FrameType, it: Instruction) -> Then:
        """Of the two places below the arguments, one has the function, and the other its `self` or nothing."""
        function, *args = (
            value for value in _top(frame, it, it.number + 2 + (it.name == "CALL_KW")) if value is not MISSING
        )
        keywords = args.pop() if it.name == "CALL_KW" else it.keywords
        count = len(args) - len(keywords)
        return self.calls.call(function, tuple(args[:count]), dict(zip(keywords, args[count:], strict=True)))

    @_rule("CALL_FUNCTION_EX")
    def _call_unpacking(self, frame: FrameType, it: Instruction) -> Then:
        count = 4 if sys.version_info >= (3, 14) else 3 + (it.number & 1)
        function, args, *named = (value for value in _top(frame, it, count) if value is not MISSING)
        self.objects.iterate(args)
        if type(class_attribute(type(args), "__iter__")) is not types.FunctionType and is_a(args, CONTAINERS):
            return self.calls.call(function, members_of(args), dict(*named))
        return self.calls.call_with_unseen_arguments(function)

    @_rule("BEFORE_WITH")
    def _with(self, frame: FrameType, it: Instruction) -> Then:
        (manager,) = _top(frame, it)
        self.calls.call_special(manager, "__exit__", (None, None, None))
        return self.calls.call_special(manager, "__enter__")

    @_rule("LOAD_SPECIAL")
    def _load_special(self, frame: FrameType, it: Instruction) -> Then:
        """A CALL shows each use of the method, but that of `__exit__` after an exception."""
        (manager,) = _top(frame, it)
        self.calls.special_method(manager, it.value)
        if it.value == "__exit__":
            self.calls.call_special(manager, "__exit__", (None, None, None))
        return None

    @_rule("RAISE_VARARGS")
    def _raise(self, frame: FrameType, it: Instruction) -> Then:
        for error in _top(frame, it, it.number):
            if is_a(error, type):
                self.calls.call(error, (), {})
            else:
                self.heap.require_fresh(error)
        return None
