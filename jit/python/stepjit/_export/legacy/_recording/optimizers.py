"""Stands in for `optimizer.step()` while a step is recorded.

An optimizer that the library has becomes one operator a parameter group, on PyTorch's own state tensors. Any
other is left to run its own Python after the compiled code, which is right as long as nothing later in the
step needs what it writes. Neither really runs during the recording, unless the step goes on to read the
parameters or the recording has to stand as the call.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, optim
from torch.optim import Optimizer

from ...._native import MISSING
from ...._sites import Site, current_site, is_library_module, refusal
from .._scalars import value_of
from .._script import Opcode
from .._state.tensors import tensors_in
from .._state.walk import Hold
from .._tape import Operation, Slot
from .recorder import Recorder

_base = sys.modules[Optimizer.__module__]


class _Rule(NamedTuple):
    operator: str
    states: tuple[str, ...]  # in the operator's order; "name:setting" exists only while that setting is on
    numbers: tuple[str, ...]
    switches: tuple[str, ...] = ()


_MOMENTS = ("exp_avg", "exp_avg_sq")
_ADAM = _Rule(
    "adam_", (*_MOMENTS, "max_exp_avg_sq:amsgrad", "step"), ("betas", "eps"), ("amsgrad", "decoupled_weight_decay")
)
_RULES: dict[type, _Rule] = {
    optim.SGD: _Rule("sgd_", ("momentum_buffer:momentum", ""), ("momentum", "dampening"), ("nesterov",)),
    optim.Adam: _ADAM,
    optim.AdamW: _ADAM,
    optim.Adagrad: _Rule("adagrad_", ("sum", "step"), ("lr_decay", "eps")),
    optim.RMSprop: _Rule(
        "rmsprop_",
        ("square_avg", "grad_avg:centered", "momentum_buffer:momentum", "step"),
        ("alpha", "eps", "momentum"),
        ("centered",),
    ),
    optim.Adadelta: _Rule("adadelta_", ("square_avg", "acc_delta", "step"), ("rho", "eps")),
    optim.Adamax: _Rule("adamax_", ("exp_avg", "exp_inf", "step"), ("betas", "eps")),
    optim.NAdam: _Rule(
        "nadam_", (*_MOMENTS, "mu_product", "step"), ("betas", "eps", "momentum_decay"), ("decoupled_weight_decay",)
    ),
    optim.RAdam: _Rule("radam_", (*_MOMENTS, "step"), ("betas", "eps"), ("decoupled_weight_decay",)),
}
_SCALAR_STATES = {"step": 0.0, "mu_product": 1.0}
_ORDER_OF_CREATION = {"step": -2, "mu_product": -1, "grad_avg": 1}  # so that a state_dict lists them as eager's does


def _present(setting: Any) -> Any:
    return type(setting)(map(value_of, setting)) if type(setting) in (tuple, list) else value_of(setting)


@dataclass
class Update:
    """A call of `step` that has not really run, with the settings and gradients that it would have seen."""

    optimizer: Optimizer
    step: Callable[[], object]
    groups: list[dict[str, Any]]
    grads: list[tuple[Tensor, Tensor | None]]
    roots: set[Slot]
    is_native: bool
    site: Site

    def run(self) -> None:
        groups, grads = self.optimizer.param_groups, [(parameter, parameter.grad) for parameter, _ in self.grads]
        self.optimizer.param_groups = self.groups
        try:
            for parameter, grad in self.grads:
                parameter.grad = grad
            self.step()
        finally:
            self.optimizer.param_groups = groups
            for parameter, grad in grads:
                parameter.grad = grad


class Optimizers:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.state, self.scalars = recorder, recorder.state, recorder.scalars
        self.pending: list[Update] = []
        self.stepped: list[Optimizer] = []  # natively
        self.is_first_step = False  # of a kind that later calls will not repeat
        self._patched: dict[Optimizer, Any] = {}
        self._paths: dict[Optimizer, str] = {}
        self._started: list[tuple[Optimizer, Tensor]] = []
        self._is_stepping = False
        self._thread = threading.current_thread()

    def adopt(self, optimizer: Optimizer, path: str) -> None:
        """Guards an optimizer that the step can reach, and takes over its `step`."""
        script, attributes = self.state.script, vars(optimizer)
        for name in ("step", "param_groups", "state"):
            fetch, expected = (script.hold(attributes), script.hold(name)), script.hold(attributes.get(name, MISSING))
            script.check(f"{path}.{name}", Opcode.ITEM, *fetch, expected=expected)
        for index, group in enumerate(optimizer.param_groups):
            self.state.visit(group, f"{path}.param_groups[{index}]", Hold.SETTINGS)
        self.state.visit(optimizer.param_groups, f"{path}.param_groups", Hold.FIXED)
        original = optimizer.step
        self._patched[optimizer], self._paths[optimizer] = attributes.get("step", MISSING), path

        def step(*args: Any, **kwargs: Any) -> Any:
            if threading.current_thread() is not self._thread or self._is_stepping:
                return original(*args, **kwargs)
            return self._step(optimizer, original, *args, **kwargs)

        vars(step).update(getattr(original, "__dict__", {}))  # schedulers look for their mark
        attributes["step"] = step

    @contextlib.contextmanager
    def intercepted(self) -> Iterator[None]:
        hook = _base.register_optimizer_step_pre_hook(self._notice_bypass)
        self._hook_id = hook.id
        try:
            yield
        finally:
            hook.remove()
            for optimizer, original in self._patched.items():
                if original is MISSING:
                    del vars(optimizer)["step"]
                else:
                    vars(optimizer)["step"] = original

    def _notice_bypass(self, optimizer: Optimizer, *call: object) -> None:
        if optimizer in self._patched and not self._is_stepping and threading.current_thread() is self._thread:
            raise refusal("an optimizer's step is called through a saved reference", "call optimizer.step()")

    def run_pending(self) -> None:
        self._is_stepping = True
        try:
            while self.pending:
                self.pending.pop(0).run()
        finally:
            self._is_stepping = False

    def finish(self) -> None:
        """Completes a run that is to stand as the call."""
        waiting = {update.optimizer for update in self.pending}
        for optimizer, parameter in self._started:
            if optimizer in waiting:
                optimizer.state.pop(parameter, None)
        self.run_pending()

    def forget_new_state(self) -> None:
        for optimizer, parameter in self._started:
            optimizer.state.pop(parameter, None)

    def _before_use(self, roots: list[Slot]) -> None:
        for update in [update for update in self.pending if not update.roots.isdisjoint(roots)]:
            if not update.is_native:
                raise refusal(
                    f"{type(update.optimizer).__name__}.step() at {update.site} runs in Python after the compiled "
                    "code, but its parameters or gradients are used again here",
                    "make it the last use of them, or call it outside the compiled function",
                )
            self.pending.remove(update)
            with self.recorder.unobserved():
                for parameter in (parameter for parameter, grad in update.grads if grad is not None):
                    for tensor in (parameter, *tensors_in(tuple(update.optimizer.state.get(parameter, {}).values()))):
                        self.recorder.save(tensor)
                others, self.pending = self.pending, [update]
                if self.recorder.is_real:
                    self.run_pending()
                self.pending = others

    def _step(
        self, optimizer: Optimizer, original: Callable[[], object], closure: Callable[[], Any] | None = None
    ) -> Any:
        loss = None
        if closure is not None:
            if isinstance(optimizer, optim.LBFGS) or not is_library_module(type(optimizer).__module__):
                problem = f"{type(optimizer).__name__} decides in Python how often to call its closure"
                raise refusal(problem, "compile the closure instead, and pass that to step()")
            with torch.enable_grad():
                loss = closure()
        grads = [(p, p.grad) for group in optimizer.param_groups for p in group["params"]]
        with self.recorder.unobserved():
            rule = self._rule_for(optimizer)
            used = [tensor for pair in grads if pair[1] is not None for tensor in pair]
            roots = {self.recorder.tape.root(self.recorder.slot_of(tensor)) for tensor in used}
            self._before_use(list(roots))
            if rule:
                roots |= self._record(optimizer, rule)
            groups = [{key: _present(value) for key, value in group.items()} for group in optimizer.param_groups]
        self.pending.append(Update(optimizer, original, groups, grads, roots, rule is not None, current_site()))
        self.recorder.before_use = self._before_use
        if hasattr(original, "_wrapped_by_lr_sched"):  # or a scheduler within the step would warn of the order
            vars(optimizer)["_opt_called"] = True
        return loss

    def _rule_for(self, optimizer: Any) -> _Rule | None:
        script, path = self.state.script, self._paths[optimizer]
        tables = (
            optimizer._optimizer_step_pre_hooks,
            optimizer._optimizer_step_post_hooks,
            _base._global_optimizer_pre_hooks,
            _base._global_optimizer_post_hooks,
        )
        counts = [len(table) - (self._hook_id in table) for table in tables]
        for table, count in zip(tables, counts, strict=True):
            script.check(f"the hooks of {path}", Opcode.LENGTH, script.hold(table), expected=script.hold(count))
        patch = self._patched[optimizer]
        is_wrapped = patch is not MISSING and not hasattr(patch, "_wrapped_by_lr_sched")
        is_unusual = any(
            group.get("differentiable") or any(p.is_complex() for p in group["params"])
            for group in optimizer.param_groups
        )
        return None if any(counts) or is_wrapped or is_unusual else _RULES.get(type(optimizer))

    def _record(self, optimizer: Optimizer, rule: _Rule) -> set[Slot]:
        """Gives the roots of what it writes."""
        tape, updates = self.recorder.tape, []
        for group in optimizer.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            keys = [state.partition(":") for state in rule.states]
            names = [name if not setting or group[setting] else "" for name, _, setting in keys]
            for parameter in parameters:
                self._start(optimizer, group, parameter, [name for name in names if name])
            updates.append((group, parameters, names))
        self.state.visit(optimizer.state, f"{self._paths[optimizer]}.state", Hold.FIXED)
        self.stepped.append(optimizer)

        written: list[Slot] = []
        for group, parameters, names in (update for update in updates if update[1]):
            states = [[optimizer.state[parameter][name] for parameter in parameters] if name else [] for name in names]
            lists = [parameters, [parameter.grad for parameter in parameters], *states]
            args = tuple(tuple(map(self.recorder.slot_of, tensors)) for tensors in lists)
            writes = tuple(slot for slots in (args[0], *args[2:]) for slot in slots)
            tape.append(Operation(f"stepjit.{rule.operator}", args, self._settings(group, rule), None, writes))
            written += writes
        self.recorder.written.update(map(tape.root, written))
        return set(map(tape.root, written))

    def _start(self, optimizer: Optimizer, group: dict[str, Any], parameter: Tensor, names: list[str]) -> None:
        """Makes a parameter's state as the optimizer itself would."""
        missing = [name for name in names if optimizer.state.get(parameter, {}).get(name) is None]
        if not missing:
            return
        is_sgd = isinstance(optimizer, optim.SGD)
        if len(missing) < len(names):
            raise refusal(f"the optimizer's state lacks {missing[0]!r}", "make a new optimizer for the new settings")
        # SGD's buffer starts as the first gradient, undamped. And state that was guarded empty has changed.
        self.is_first_step |= bool(is_sgd and group["dampening"]) or self.state.operand_of(optimizer.state) is not None
        self._started.append((optimizer, parameter))
        for name in sorted(missing, key=lambda name: _ORDER_OF_CREATION.get(name, 0)):
            if name in _SCALAR_STATES:
                dtype = _base._get_scalar_dtype(is_fused=group.get("fused"))
                optimizer.state[parameter][name] = torch.full((), _SCALAR_STATES[name], dtype=dtype)
            else:
                start = optimizer.defaults["initial_accumulator_value"] if name == "sum" else 0
                optimizer.state[parameter][name] = torch.full_like(parameter, start, requires_grad=False)

    def _settings(self, group: dict[str, Any], rule: _Rule) -> tuple[tuple[str, Slot], ...]:
        numbers = {name: group[name] for name in ("lr", "weight_decay", *rule.numbers)}
        if "betas" in numbers:
            numbers["beta1"], numbers["beta2"] = numbers.pop("betas")
        tape = self.recorder.tape
        slots = {name: self._number(value) for name, value in numbers.items()}
        # The operator leaves out a decay that it can see to be 0, and would be compiled again when that changes.
        decay = tape.call("aten.scalar_tensor", slots["weight_decay"], dtype=torch.float64)
        slots["weight_decay"] = tape.call("aten._local_scalar_dense", decay)
        if isinstance(numbers.get("momentum"), Tensor) and not group["momentum"]:
            slots["momentum"] = tape.literal(0.0)
        slots |= {name: tape.literal(bool(group[name])) for name in ("maximize", *rule.switches)}
        return tuple(slots.items())

    def _number(self, value: Any) -> Slot:
        if isinstance(value, Tensor):
            return self.scalars.slot(self.recorder.item(value))
        return self.scalars.slot(value if type(value_of(value)) is float else self.scalars.apply(float, value))
