"""What users change between calls. A change is a line of Python, so a printed program holds exactly what ran."""

import copy
import random
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from .snapshot import Snapshot

_MOST_NEW_GROUPS = 2
# The values that each hyperparameter takes besides its own, and besides fractions of its own.
_SETTINGS: dict[str, tuple[Any, ...]] = {
    "lr": (0.0,),
    "weight_decay": (0.0, 0.1),
    "momentum": (0.0, 0.5),
    "eps": (1e-3,),
    "betas": ((0.8, 0.99),),
}


class Change(NamedTuple):
    kind: str
    line: str


class Changes:
    def __init__(self, start: Snapshot) -> None:
        self.owners: dict[str, Any] = {}  # the outermost modules, the optimizers and the schedulers
        self.paths: dict[str, str] = {}  # by the same names: where the step finds each
        inner: set[int] = set()
        for path, value in start.objects.values():
            if isinstance(value, Module | Optimizer | LRScheduler) and id(value) not in inner:
                inner.update(map(id, value.modules() if isinstance(value, Module) else ()))
                name = re.sub(r"\W+", "_", path).strip("_")
                while name in (*self.owners, "copy", "examples", "like", "step", "torch"):
                    name += "_"
                self.owners[name], self.paths[name] = value, path
        self._trainable = {
            name: [key for key, parameter in module.named_parameters() if parameter.requires_grad]
            for name, module in self._all(Module)
        }
        self._recent_kinds: set[str] = set()
        self._groups = {name: [dict(group) for group in it.param_groups] for name, it in self._all(Optimizer)}

    def _all(self, kind: type) -> list[tuple[str, Any]]:
        return [(name, owner) for name, owner in self.owners.items() if isinstance(owner, kind)]

    def apply(self, change: Change) -> None:
        exec(change.line, {"copy": copy, "torch": torch, **self.owners})

    def draw(self, dice: random.Random) -> Change | None:
        """Each kind comes once before any comes again, so that a short storm has them all."""
        options = [change for name, owner in self.owners.items() for change in self._options(dice, name, owner)]
        if all(change.kind in self._recent_kinds for change in options):
            self._recent_kinds.clear()
        if not options:
            return None
        change = dice.choice([change for change in options if change.kind not in self._recent_kinds])
        self._recent_kinds.add(change.kind)
        return change

    def _options(self, dice: random.Random, name: str, owner: Any) -> Iterator[Change]:
        if isinstance(owner, LRScheduler):
            yield Change("a scheduler", f"{name}.step({dice.random() if isinstance(owner, ReduceLROnPlateau) else ''})")
            return
        yield Change("reloading", f"{name}.load_state_dict(copy.deepcopy({name}.state_dict()))")
        yield from (self._of_module if isinstance(owner, Module) else self._of_optimizer)(dice, name, owner)

    def _of_module(self, dice: random.Random, name: str, module: Module) -> Iterator[Change]:
        """What has been changed is likely to be changed back, so that most calls train the whole model."""
        is_changed = not all(part.training for part in module.modules())
        yield from [Change("train and eval", f"{name}.train()")] * (4 * is_changed)
        part = dice.choice(["", dice.choice([key for key, _ in module.named_modules()])])
        yield Change("train and eval", f"{name}.get_submodule({part!r}).eval()" if part else f"{name}.eval()")
        frozen = [key for key in self._trainable[name] if not module.get_parameter(key).requires_grad]
        for key in frozen:
            yield from [Change("freezing", f"{name}.get_parameter({key!r}).requires_grad_(True)")] * 3
        if self._trainable[name] and not frozen:
            key = dice.choice(self._trainable[name])
            yield Change("freezing", f"{name}.get_parameter({key!r}).requires_grad_(False)")

    def _of_optimizer(self, dice: random.Random, name: str, optimizer: Optimizer) -> Iterator[Change]:
        groups, given = optimizer.param_groups, self._groups[name]
        at = dice.randrange(len(groups))
        first = given[at if at < len(given) else 0]
        for key in ("lr", dice.choice([key for key in _SETTINGS if key in first] or ["lr"])):
            value, place = first.get(key), f"{name}.param_groups[{at}][{key!r}]"
            if isinstance(value, torch.Tensor):
                yield Change("a hyperparameter", f"{place}.mul_({dice.choice((0.5, 2.0))})")
            elif isinstance(value, int | float | tuple):
                fractions = () if isinstance(value, tuple) else (float(value) / 2, float(value) * dice.random())
                others = [it for it in (value, *fractions, *_SETTINGS[key]) if it != groups[at].get(key)]
                yield Change("a hyperparameter", f"{place} = {dice.choice(others or [value])!r}")
        yield Change("a scheduler", f"torch.optim.lr_scheduler.ExponentialLR({name}, 0.9).step()")
        if len(groups) < len(given) + _MOST_NEW_GROUPS and len(groups[at]["params"]) > 1:
            parameter = f"{name}.param_groups[{at}]['params'].pop()"
            yield Change("a new group", f"{name}.add_param_group({{'params': [{parameter}]}})")
