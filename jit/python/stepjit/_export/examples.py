"""The example arguments of an export: their names, and which of their sizes are dynamic."""

import enum
import functools
import inspect
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._native import Error, distinct
from .dimensions import Dim, Sizes, allows


def identifier(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", path).strip("_")


class Examples:
    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], dynamic: Mapping[str, Mapping[int, Dim]]
    ) -> None:
        self.args = args
        self.names = _parameter_names(function, len(args))
        self.dims: dict[str, Dim] = {}
        self.sizes: Sizes = {}
        for name in dynamic.keys() - self.names:
            raise Error(f"dynamic: the step has no argument {name!r}; it has {', '.join(self.names) or 'none'}")
        self.dynamic = [dynamic.get(name, {}) for name in self.names]
        for name, arg, dims in zip(self.names, args, self.dynamic, strict=True):
            if not isinstance(dims, Mapping) or not all(isinstance(dim, Dim) for dim in dims.values()):
                raise TypeError(f"dynamic: {name} needs a dict such as {{0: stepjit.Dim('batch')}}, not {dims!r}")
            tensors = [leaf for leaf in _torch.pytree.tree_leaves(arg) if isinstance(leaf, Tensor)]
            for index, dim in dims.items():
                if not tensors or not all(-tensor.ndim <= index < tensor.ndim for tensor in tensors):
                    raise Error(f"dynamic: {name} has no dimension {index}")
                for tensor in tensors:
                    self._note(name, dim, tensor.shape[index])

    def _note(self, argument: str, dim: Dim, size: int) -> None:
        if self.dims.setdefault(dim.name, dim) != dim:
            raise Error(f"dynamic: {dim} and {self.dims[dim.name]} have one name")
        if self.sizes.setdefault(dim.name, size) != size:
            raise Error(f"dynamic: {dim.name} is {self.sizes[dim.name]} in one example, but {size} in {argument}")
        if size == 1 and dim.max != 1:
            raise Error(f"dynamic: the example has {dim.name} = 1, which broadcasts; give one in which it is larger")
        if not allows(dim, size):
            raise Error(f"dynamic: {dim} does not allow the {size} of {argument}")

    def copies(self, sizes: Sizes) -> tuple[Any, ...]:
        """They are dense and apart, however the examples lie in memory, and repeat the examples' elements."""

        def copy(tensor: Tensor, dims: Mapping[int, Dim]) -> Tensor:
            data = tensor.detach()
            for index, dim in dims.items():
                data = data.index_select(index, torch.arange(sizes[dim.name]) % tensor.shape[index])
            order = tensor.detach().clone().dim_order() if tensor.numel() else tuple(range(tensor.ndim))
            return (
                torch.empty_permuted(data.shape, order, dtype=data.dtype)
                .copy_(data)
                .requires_grad_(tensor.requires_grad)
            )

        return _torch.pytree.tree_map_only(numbers.Real, _own_number, self.mapped(copy, self.args))  # type: ignore[no-any-return]

    def mapped(self, function: Callable[..., Tensor], args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Applies a function to each tensor among the arguments, with its dynamic dimensions as `dims`."""
        pairs = zip(args, self.dynamic, strict=True)
        return tuple(
            _torch.pytree.tree_map_only(Tensor, functools.partial(function, dims=dims), arg) for arg, dims in pairs
        )

    def place(self, path: str) -> tuple[str, Mapping[int, Dim]] | None:
        """The name and the dynamic dimensions of what is among the arguments."""
        match = re.fullmatch(r"args\[(\d+)\](.*)", path)
        return match and (identifier(self.names[int(match[1])] + match[2]), self.dynamic[int(match[1])])


def _own_number(number: Any) -> Any:
    """An object that nothing else refers to, so that the step's uses of it can be followed."""
    if isinstance(number, bool | enum.Enum):
        return number
    return distinct(int(number) if isinstance(number, numbers.Integral) else float(number))


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    names: list[str] = []
    for parameter in inspect.signature(getattr(function, "forward", function)).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}{index}" for index in range(count)]
        names.append(parameter.name)
    return (names + [f"arg{index}" for index in range(len(names), count)])[:count]
