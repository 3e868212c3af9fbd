"""`Step.save_graph`: the graph that an export would compile, as text.

Its inputs are the step's arguments, its hyperparameters and its optimizers' step counts. All other state is constants.
The values of all but the tensor arguments are stored beside the text, so the command line needs only a batch.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from .. import _native
from .._native import Tracer, Value
from .._rewriting import Rule
from .dimensions import Dim
from .examples import identifier
from .exporter import prepare
from .recording import Roots

_RANDOM_STATE = "_random_state"  # under this name it is left out of the text, and whoever runs the graph seeds it


def _is_step_count(name: str) -> bool:
    return name.endswith(("/step", "['step']"))


def _variables(names: list[str]) -> list[str]:
    """Names that Python would accept, and that differ. Two groups' rates are `lr` and `lr_1`."""
    taken: dict[str, None] = {}
    for name in map(identifier, names):
        candidates = (name + f"_{count}" * bool(count) for count in range(len(names)))
        taken[next(it for it in candidates if it not in taken)] = None
    return list(taken)


def save_graph(
    function: Callable[..., Any],
    rules: list[Rule],
    roots: Roots,
    path: str | os.PathLike[str],
    args: tuple[Any, ...],
    dynamic: Mapping[str, Mapping[int, Dim]],
) -> None:
    export = prepare(function, rules, roots, args, dynamic)
    state = {id(tensor): name for name, tensor in reversed(export.state.tensors.items())}
    batch, numbers, counts, constants = list[int](), list[int](), list[int](), list[int]()
    names, values = [name for name, _ in export.arguments], [value for _, value in export.arguments]
    for at, value in enumerate(values):
        if not isinstance(value, Tensor):
            numbers.append(at)
            names[at] = names[at].removeprefix("optimizer/")
        elif id(value) not in state:
            batch.append(at)
        else:
            (counts if _is_step_count(names[at]) else constants).append(at)
    inputs = [*batch, *numbers, *counts]
    for at, variable in zip(inputs, _variables([names[at] for at in inputs]), strict=True):
        names[at] = variable
    names = [_RANDOM_STATE if name == "random/state" else name for name in names]

    def lower(tracer: Tracer, given: tuple[Value, ...]) -> list[Value]:
        by_position = dict(zip([*inputs, *constants], given, strict=True))
        return export.lower(tracer, tuple(by_position[at] for at in range(len(values))))

    named_inputs, named_constants = ([(names[at], values[at]) for at in part] for part in (inputs, constants))
    _native.save_graph(os.fsencode(path), lower, named_inputs, len(batch), named_constants, export.dimensions())
