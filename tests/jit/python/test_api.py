"""The public API. What has been released here may be added to, but never removed or changed."""

import copy
import dataclasses
import inspect
import os
import pickle
import pkgutil
import re
import subprocess
import sys

import pytest
import stepjit
import torch
from torch import nn

RELEASED = """
DataError is Error, IndexError
Dim(name, *, min=1, max=None, multiple_of=1)
Dim.max
Dim.min
Dim.multiple_of
Dim.name
Error is RuntimeError
FallbackWarning is UserWarning
Stats.compile_seconds
Stats.compiles
Stats.fallbacks
Step.explain(self, *, profile=False, trace=None)
Step.export(self, path, *example_args, dynamic=None, results=(), name=None, target=None, cpu=None, embed_state=False, \
max_workspace=None, max_turns=None)
Step.save_graph(self, path, *example_args, dynamic=None)
Step.stress(self, *example_args, calls=1000, threads=4, seed=0)
StressReport.call_seconds
StressReport.calls
StressReport.compile_seconds
StressReport.compiles
StressReport.compiles_by_reason
StressReport.evictions
StressReport.fallbacks
StressReport.first_mismatch
StressReport.hit_rate
StressReport.ill_conditioned
StressReport.json(self)
StressReport.mapping_growth
StressReport.memory
StressReport.mismatches
StressReport.program
StressReport.refused
StressReport.rss_growth_bytes
StressReport.threads
UnsupportedError is Error
__version__
compile_fx(graph_module, example_inputs, *, strict=False)
install(*, report=False)
jit(function=None, /, *modules_and_optimizers, strict=False, rewrites=())
load_ipython_extension(shell)
stats()
uninstall()
unload_ipython_extension(shell)
"""
MADE_BY_THE_PACKAGE = (stepjit.Stats, stepjit.Step, stepjit.StressReport)


def public(names):
    return {name for name in names if not name.startswith("_")}


def describe(name, value):
    if isinstance(value, type) and issubclass(value, Exception):
        yield f"{name} is {', '.join(base.__name__ for base in value.__bases__)}"
    elif callable(value) and value not in MADE_BY_THE_PACKAGE:
        parameters = inspect.signature(value).parameters.values()
        yield name + str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    elif not callable(value):
        yield name
    if isinstance(value, type) and not issubclass(value, Exception):
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        for member in public([*dir(value), *fields]):
            yield from describe(f"{name}.{member}", getattr(value, member, None))


def test_the_names_and_arguments_are_the_released_ones():
    present = [line for name in stepjit.__all__ for line in describe(name, getattr(stepjit, name))]
    assert sorted(present) == RELEASED.strip().splitlines()


def test_all_else_is_private():
    assert public(vars(stepjit)) == public(stepjit.__all__)
    assert not public(module.name for module in pkgutil.iter_modules(stepjit.__path__))
    assert {getattr(stepjit, name).__module__ for name in public(stepjit.__all__)} == {"stepjit"}
    assert not public(vars(stepjit.jit(lambda: None)))


@stepjit.jit(strict=True)
def decorated(x):
    return torch.linalg.matrix_exp(x)


def test_a_decorator_takes_options():
    with pytest.raises(stepjit.UnsupportedError, match="strict=True"):
        decorated(torch.eye(2))


def generator():
    yield


@pytest.mark.parametrize(
    ("args", "message"),
    [((1,), "a function first"), ((generator,), "not a generator"), ((abs, [nn.ReLU()]), "modules and optimizers")],
)
def test_what_jit_does_not_take(args, message):
    with pytest.raises(TypeError, match=message):
        stepjit.jit(*args)


class Owner(nn.Linear):
    def __init__(self):
        super().__init__(2, 1)
        self.step = stepjit.jit(self.forward, self)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_of_a_step_works_on_the_copy_of_its_owner(duplicate):
    owner, x = Owner(), torch.ones(2)
    before = owner.step(x)
    other = duplicate(owner)
    other.bias.data += 1
    torch.testing.assert_close((owner.step(x), other.step(x)), (before, before + 1))
    assert duplicate(decorated) is decorated


def test_a_plain_function_needs_nothing_heavy_and_no_compiler():
    program = (
        "import sys, torch, stepjit; stepjit.jit(torch.relu)(torch.ones(2));"
        "print(stepjit.stats().compiles, {'torch._dynamo', 'sympy'} & sys.modules.keys())"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True, env=os.environ | {"PATH": ""})
    assert output == "1 set()\n"


def test_the_extension_does_not_link_pytorch():
    needed = subprocess.check_output(["readelf", "--dynamic", stepjit._native.__file__], text=True)
    assert "libc.so" in needed
    assert not re.search(r"NEEDED.*(torch|c10)", needed)


def test_the_package_is_typed():
    assert {"py.typed", "_native.pyi"} <= set(os.listdir(stepjit.__path__[0]))
