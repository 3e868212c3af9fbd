"""Names the tensors that an exported step keeps. The names are those of its state's file, so they must not change."""

import re
from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from .._sites import refusal
from .._skipping.tensors import GRAD
from .._tape import Slot
from .examples import Examples
from .recording import Recording, Subject


class State:
    """Weights have the names of their state_dict. As in the library's checkpoints, all else has a slash."""

    def __init__(self, subject: Subject) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[int, str] = {}
        roots = subject.roots
        modules = {root: module for root, module in roots.items() if isinstance(module, torch.nn.Module)}
        for root, module in modules.items():
            for name, tensor in module.state_dict(prefix=f"{root}." * (len(modules) > 1), keep_vars=True).items():
                self._add(name, tensor)
        for root, optimizer in roots.items():
            if isinstance(optimizer, torch.optim.Optimizer):
                for index, parameter in enumerate(p for group in optimizer.param_groups for p in group["params"]):
                    for key, tensor in optimizer.state.get(parameter, {}).items():
                        self._add(f"{root}/{self._names.get(id(parameter), index)}/{key}", tensor)

    def _add(self, name: str, tensor: object) -> None:
        if isinstance(tensor, Tensor):
            self.tensors[name] = tensor
            self._names.setdefault(id(tensor), name)

    def name_of(self, tensor: Tensor, path: str) -> str:
        """Adds the tensor if it is not there yet."""
        if id(tensor) not in self._names:
            names = (f"captured/{path}" + f"_{count}" * bool(count) for count in range(len(self.tensors) + 1))
            self._add(next(name for name in names if name not in self.tensors), tensor)
        return self._names[id(tensor)]


def input_paths(subject: Subject, recording: Recording, examples: Examples) -> Iterator[tuple[Slot, str]]:
    """Where the step finds each of its tensors."""
    paths: dict[int, list[str]] = defaultdict(list)
    for optimizer, path in subject.loan.optimizers.items():
        for index, state in enumerate(optimizer.state.values()):
            for key, tensor in state.items():
                paths[id(tensor)].append(f"{path}.state[#{index}][{key!r}]")
    for source in recording.heap.sources:
        paths[id(source.value)].append(source.path)
    roots, variables = list(subject.roots), getattr(getattr(subject.function, "__code__", None), "co_freevars", ())

    def rank(path: str) -> tuple[int, object]:
        """Arguments come first, then the roots, then the closure and `self` by alphabet, and then all else as met."""
        head = re.sub(r"^((self\.)?\w*).*", r"\1", path)
        if examples.place(path):
            return 0, 0
        if head in roots:
            return 1, roots.index(head)
        return (2, head) if head in variables or head.startswith("self.") else (3, 0)

    for source in recording.heap.sources:
        if source.owner and source.operands[-1] is GRAD:  # a gradient goes by the best path of its tensor
            paths[id(source.value)] = [f"{min(paths[id(source.owner.value)], key=rank)}.grad"]

    tape = recording.tape
    for slot, tensor in recording.inputs.items():
        if slot in recording.constants:
            yield slot, f"the constant made at {recording.constants[slot]}"
        elif paths[id(tensor)]:
            yield slot, min(paths[id(tensor)], key=rank)
        else:
            uses = (site for site, it in zip(tape.sites, tape.operations, strict=True) if slot in it.operands())
            problem = "the step uses a tensor that it makes out of the dispatcher's sight, which cannot be exported"
            raise refusal(problem, "make it with operators, such as stack() or clone()", next(uses, subject.site))
