"""Pattern replacement for `stepjit.jit(fn, rewrites=...)`.

It works on calls into torch, ahead of autograd, so gradients are the replacement's. Each result remembers which parts
of the patterns it could be. The call that would complete a pattern is not made: the replacement is called in its place.
The calls inside the match have only been deferred, and are dropped unless something else uses their results.
"""

import functools
import inspect
import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from . import _torch
from ._native import Error

Function = Callable[..., Any]
Rewrite = tuple[Function, Function]
# What the pattern's nodes stand for: its arguments, and the numbers that it computes.
Bindings = dict[fx.Node, Any]

_SYNONYMS = {
    **dict.fromkeys(("truediv", "true_divide", "divide"), "div"),
    **dict.fromkeys(("floordiv",), "floor_divide"),
    **{"multiply": "mul", "subtract": "sub", "negative": "neg", "absolute": "abs", "clip": "clamp", "mod": "remainder"},
    **{
        "invert": "bitwise_not",
        "and": "bitwise_and",
        "or": "bitwise_or",
        "xor": "bitwise_xor",
        "special_expit": "sigmoid",
    },
}
_REFLECTED = {f"__r{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "matmul")}
_IN_PLACE = {"__setitem__", "__set__", *(f"__i{name[3:]}" for name in _REFLECTED), "__iand__", "__ior__", "__ixor__"}
_COMMUTATIVE = ("add", "mul")  # PyTorch reports `2 * x` as `x.mul(2)`
# A checkpointed function runs again where no pattern is seen, and compiled optimizers make none of their calls.
_CHECKPOINT = "torch.utils.checkpoint"
_UPDATES = ("torch.optim.", "torch.nn.utils.clip_grad")


class _Call(NamedTuple):
    """One spelling for `x + y`, `x.add(y)`, `torch.add(x, other=y, alpha=1)` and `aten.add.Tensor(x, y)`."""

    name: str
    arguments: dict[str | int, Any]  # without those that have their defaults


@functools.lru_cache(maxsize=4096)
def _name_of(function: Any) -> str:
    if isinstance(function, _torch.OpOverload | _torch.OpOverloadPacket):
        packet: Any = getattr(function, "overloadpacket", function)
        return str(_torch.qualified_op_name(packet)).removeprefix("aten::")
    name: str = function if isinstance(function, str) else getattr(function, "__name__", "")
    if name == "__get__":  # a property, such as `x.T`
        return str(function.__self__.__name__)
    name = name[3:-2] if name in _REFLECTED else name[2:-2] if name.startswith("__") else name
    name = name.removesuffix("_") if function in (operator.and_, operator.or_) else name
    return _SYNONYMS.get(name, name)


@functools.cache
def _schemas(name: str) -> list[Any]:
    return _torch.jit_get_schemas_for_operator(name if "::" in name else f"aten::{name}")


def _is_default(value: Any, default: Any) -> bool:
    return not isinstance(value, Tensor | fx.Node) and type(value) is type(default) and value == default


def _bind(schema: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str | int, Any] | None:
    parameters = schema.arguments
    positional = [it for it in parameters if not it.kwarg_only]
    if positional and "List[int]" in str(positional[-1].type) and len(args) >= len(positional):
        last = len(positional) - 1  # `x.view(2, 3)` is `x.view([2, 3])`, and `x.sum(1)` is `x.sum([1])`
        args = args if isinstance(args[last], list | tuple) else (*args[:last], list(args[last:]))
    bound = dict(zip((it.name for it in positional), args, strict=False)) | kwargs
    if len(bound) != len(args) + len(kwargs) or not bound.keys() <= {it.name for it in parameters}:
        return None
    if not all(it.name in bound or it.has_default_value() for it in parameters):
        return None
    return {
        at if at < len(positional) else it.name: bound[it.name]
        for at, it in enumerate(parameters)
        if it.name in bound and not (it.has_default_value() and _is_default(bound[it.name], it.default_value))
    }


def _canonical(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
    name = _name_of(function)
    if getattr(function, "__name__", None) in _REFLECTED:
        args = args[::-1]
    elif inspect.isfunction(function):  # one of torch.nn.functional's, which has options that ATen lacks
        parameters = inspect.signature(function).parameters
        if all(it.kind is it.POSITIONAL_OR_KEYWORD for it in parameters.values()):
            first, *rest = (dict(zip(parameters, args, strict=False)) | kwargs).items()
            args, kwargs = (first[1],), {key: it for key, it in rest if not _is_default(it, parameters[key].default)}
    if "input" in kwargs and not args:
        args, kwargs = (kwargs["input"],), {key: it for key, it in kwargs.items() if key != "input"}
    bindings = (_bind(schema, args, kwargs) for schema in _schemas(name))
    unbound: dict[str | int, Any] = dict([*enumerate(args), *kwargs.items()])
    return _Call(name, next((it for it in bindings if it is not None), unbound))


def _writes(function: Any, kwargs: dict[str, Any]) -> bool:
    name = function if isinstance(function, str) else getattr(function, "__name__", "")
    if "::" in _name_of(function):
        return any(schema.is_mutable for schema in _schemas(_name_of(function)))
    is_in_place = _name_of(function).endswith("_") or name in _IN_PLACE
    return is_in_place or kwargs.get("out") is not None or bool(kwargs.get("inplace"))


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return a is b or (not isinstance(a, Tensor) and type(a) is type(b) and bool(a == b))


class Rule:
    def __init__(self, pattern: Function, replacement: Function) -> None:
        self.rewrite, self.matches = (pattern, replacement), 0
        self.name = getattr(pattern, "__name__", type(pattern).__name__)
        try:
            self._module = fx.symbolic_trace(pattern)
        except Exception as error:
            raise Error(f"the pattern {self.name} cannot be traced: {error}") from error
        graph = self._module.graph
        self.parameters = list(graph.find_nodes(op="placeholder"))
        self.result = graph.output_node().args[0]
        self.calls = {node: self._call_of(node) for node in graph.nodes if node.op.startswith("call_")}
        if not isinstance(self.result, fx.Node) or self.result not in self.calls:
            raise Error(f"the pattern {self.name} must return one result, of an operator")
        for parameter in self.parameters:
            if not parameter.users:
                raise Error(f"the pattern {self.name} does not use its argument {parameter.name!r}")
        try:
            inspect.signature(replacement).bind(*self.parameters)
        except TypeError:
            raise TypeError(f"the replacement must take the {len(self.parameters)} arguments of {self.name}") from None
        except ValueError:  # a builtin has no signature
            pass

    def _call_of(self, node: fx.Node) -> _Call:
        if node.op == "call_module" or _writes(node.target, node.kwargs):
            raise Error(
                f"the pattern {self.name} calls {node.name}, but may call neither modules nor in-place operators"
            )
        if node.target is getattr:
            return _Call(str(node.args[1]), {0: node.args[0]})
        return _canonical(node.target, node.args, dict(node.kwargs))

    def evaluate(self, value: Any, bindings: Bindings) -> Any:
        """A part of the pattern, from the arguments that it has."""

        def of_node(node: fx.Node) -> Any:
            if node.op == "placeholder":
                return bindings[node]
            args, kwargs = self.evaluate((node.args, node.kwargs), bindings)
            return getattr(fx.Interpreter(self._module), node.op)(node.target, args, kwargs)

        return fx.node.map_arg(value, of_node)

    def arguments(self, bindings: Bindings) -> list[Any] | None:
        """Those of a match, unless a number that the pattern computes, such as a size, is not what the call had."""
        if not all(parameter in bindings for parameter in self.parameters):
            return None
        computed = [node for node in bindings if node.op != "placeholder"]
        is_match = all(_is_same(self.evaluate(node, bindings), bindings[node]) for node in computed)
        return [bindings[parameter] for parameter in self.parameters] if is_match else None


class _Matcher(TorchFunctionMode):
    """It serves one call of a step."""

    def __init__(self, nodes: dict[str, list[tuple[Rule, fx.Node]]]) -> None:
        super().__init__()
        self._nodes = nodes
        self._parts: dict[int, dict[fx.Node, Bindings]] = {}  # by the identities of living tensors
        self._watches: dict[int, weakref.ref[Tensor]] = {}
        self._has_grad = torch.is_grad_enabled()

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # The replacement would read its arguments later than the pattern did, and must find them as they were.
        if self._parts and (_writes(func, kwargs) or self._has_grad != torch.is_grad_enabled()):
            self.forget()
        candidates = self._nodes.get(_name_of(func))
        if not candidates or _writes(func, kwargs):
            return func(*args, **kwargs)
        call, parts = _canonical(func, tuple(args), kwargs), {}
        for rule, node in candidates:
            bindings = next(self._match_call(rule, rule.calls[node], call), None)
            if bindings is None:
                continue
            parts[node] = bindings
            if node is rule.result and (arguments := self._accept(rule, bindings)) is not None:
                return rule.rewrite[1](*arguments)
        return self._note(func(*args, **kwargs), parts, dict((node, rule) for rule, node in candidates))

    def forget(self) -> None:
        self._parts.clear()
        self._watches.clear()

    def _accept(self, rule: Rule, bindings: Bindings) -> list[Any] | None:
        arguments = None if _is_out_of_reach() else rule.arguments(bindings)
        rule.matches += arguments is not None
        return arguments

    def _note(self, result: Any, parts: dict[fx.Node, Bindings], rules: dict[fx.Node, Rule]) -> Any:
        if isinstance(result, Tensor) and parts:
            key, self._has_grad = id(result), torch.is_grad_enabled()
            self._parts.setdefault(key, {}).update(parts)
            self._watches[key] = weakref.ref(result, lambda _: self._parts.pop(key, None))
        elif isinstance(result, list | tuple) and any(isinstance(item, Tensor) for item in result):
            items = [self._note_item(result, at, parts, rules) for at in range(len(result))]
            return result if all(map(operator.is_, items, result)) else type(result)(items)
        return result

    def _note_item(self, result: Any, at: int, parts: dict[fx.Node, Bindings], rules: dict[fx.Node, Rule]) -> Any:
        """For a pattern's `x.max(1)[0]` or `x.max(1).values`."""
        keys = (at, at - len(result), *getattr(result, "__match_args__", ())[at : at + 1])
        own = {}
        for node, bindings in parts.items():
            for user in node.users:
                if user.target in (operator.getitem, getattr) and user.args[0] is node and user.args[1] in keys:
                    rule, own[user] = rules[node], bindings
                    if user is rule.result and (arguments := self._accept(rule, bindings)) is not None:
                        return rule.rewrite[1](*arguments)
        return self._note(result[at], own, rules)

    def _match_call(self, rule: Rule, wanted: _Call, call: _Call) -> Iterator[Bindings]:
        if wanted.arguments.keys() != call.arguments.keys():
            return
        values = [call.arguments[key] for key in wanted.arguments]
        may_swap = call.name in _COMMUTATIVE and len(values) == 2 and not all(isinstance(it, Tensor) for it in values)
        for order in (values, values[::-1])[: 1 + may_swap]:
            bindings: Bindings = {}
            if self._match(rule, list(wanted.arguments.values()), order, bindings):
                yield bindings

    def _match(self, rule: Rule, wanted: Any, value: Any, bindings: Bindings) -> bool:
        if isinstance(wanted, list | tuple) and isinstance(value, list | tuple):
            pairs = zip(wanted, value, strict=True)
            return len(wanted) == len(value) and all(self._match(rule, *pair, bindings) for pair in pairs)
        if isinstance(wanted, slice) and isinstance(value, slice):
            ours, theirs = ([it.start, it.stop, it.step] for it in (wanted, value))
            return self._match(rule, ours, theirs, bindings)
        if not isinstance(wanted, fx.Node):
            return _is_same(wanted, value)
        if wanted.op == "get_attr":
            return rule.evaluate(wanted, {}) is value
        found = {wanted: value}
        if wanted.op != "placeholder" and isinstance(value, Tensor):
            if (part := self._parts.get(id(value), {}).get(wanted)) is None:
                return False
            found = part
        return all(_is_same(bindings.setdefault(node, it), it) for node, it in found.items())


def _is_out_of_reach() -> bool:
    modules, frame = [], sys._getframe().f_back
    while frame:
        modules.append(frame.f_globals.get("__name__", ""))
        frame = frame.f_back
    caller = next(
        (name for name in modules if not name.startswith(("stepjit.", "torch._tensor", "torch.overrides"))), ""
    )
    return _CHECKPOINT in modules or caller.startswith(_UPDATES)


def rules_for(rewrites: Iterable[Rewrite]) -> list[Rule]:
    pairs = list(rewrites)
    if not all(isinstance(it, tuple | list) and len(it) == 2 and all(map(callable, it)) for it in pairs):
        raise TypeError("rewrites takes a list of pairs of functions: [(pattern, replacement)]")
    return [Rule(*pair) for pair in pairs]


def rewritten(function: Function, rules: list[Rule]) -> Function:
    """The function, with the rules applied on each call."""
    if not rules:
        return function
    nodes: dict[str, list[tuple[Rule, fx.Node]]] = {}  # by name, in the order of the rules
    for rule in rules:
        for node, call in rule.calls.items():
            nodes.setdefault(call.name, []).append((rule, node))

    @functools.wraps(function, updated=())
    def call_rewritten(*args: Any, **kwargs: Any) -> Any:
        matcher = _Matcher(nodes)
        try:
            with matcher:
                return function(*args, **kwargs)
        finally:
            matcher.forget()

    return call_rewritten
