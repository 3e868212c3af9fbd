"""Runs every case under stepjit.jit and under the torch.compile backend, with eager mode as the oracle."""

import cases_effects
import cases_kernels
import cases_optimizers
import cases_state
import cases_training
import pytest
import stepjit
import torch
from support import eager
from torch.utils._pytree import tree_flatten

CASES = {
    name.removeprefix("case_"): case
    for module in (cases_kernels, cases_optimizers, cases_state, cases_effects, cases_training)
    for name, case in vars(module).items()
    if name.startswith("case_")
}

# The cases that give stepjit.jit nothing to compile.
NOTHING_FOR_JIT = set()

# The cases in which torch.compile hands its backend nothing to compile.
NOTHING_FOR_THE_BACKEND = {
    "step_size_from_a_counter",
    "scripted_model_put_in_eval_mode",
    "log_level_turns_on_a_metric",
    "shared_value_of_multiprocessing",
}

# The cases that torch.compile gets wrong before a backend sees them: PyTorch's own `aot_eager` fails them too.
BEYOND_ANY_BACKEND = {
    "own_optimizer_statistic_read_after_its_step",
    "object_argument_compared_by_identity",
    "custom_operator_runs_once_a_call",
    "counter_on_the_decorated_function",
    "graph_module_edited_and_recompiled",
    "ordered_dict_reordered",
    "version_of_a_weight",
    "padding_of_an_encoder_in_eval_mode",
    "batch_norm_between_a_forward_and_its_backward",
    "optimizer_is_handed_the_loss",
    "optimizer_is_switched_on_for_its_step",
    "new_python_generator",
    "nearest_size_stays",
    "nearest_size_doubles",
    "registered_backward_reads_a_setting",
}

# What torch.compile does otherwise in the oldest and in the newest PyTorch.
if torch.__version__ < (2, 11):
    NOTHING_FOR_THE_BACKEND |= {"setting_on_the_decorated_function", "counter_on_the_decorated_function"}
    BEYOND_ANY_BACKEND.remove("counter_on_the_decorated_function")
    BEYOND_ANY_BACKEND |= {
        "own_optimizer_is_told_the_loss",
        "rate_raised_for_one_step_of_an_own_optimizer",
        "own_optimizer_step_takes_an_argument",
        "class_counter_made_on_first_use",
        "enum_member_with_a_setting",
    }
if torch.__version__ >= (2, 16):
    NOTHING_FOR_THE_BACKEND.add("gradient_through_a_slice_of_a_spectrum")
    BEYOND_ANY_BACKEND.remove("graph_module_edited_and_recompiled")

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def validated(monkeypatch):
    """The first use of torch.compile turns the checks of distributions off for the whole process."""
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)


def outcome(case, compile):
    torch.manual_seed(0)
    return tree_flatten(case(compile))


def assert_equals_eager(case, compile):
    expected, structure = outcome(case, eager)
    actual, actual_structure = outcome(case, compile)
    assert actual_structure == structure
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, torch.Tensor):
            torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6, equal_nan=True)
        else:
            assert ours == theirs


def backend(name):
    torch.compiler.reset()  # cases share functions, and Dynamo gives up on one that it has compiled too often
    return lambda function, *state: torch.compile(function, backend=name)


@pytest.mark.parametrize("name", CASES)
def test_jit(name):
    before = stepjit.stats().compiles
    assert_equals_eager(CASES[name], stepjit.jit)
    assert (stepjit.stats().compiles > before) == (name not in NOTHING_FOR_JIT)


@pytest.mark.parametrize("name", [name for name in CASES if name not in BEYOND_ANY_BACKEND])
def test_backend(name):
    before = stepjit.stats().compiles
    assert_equals_eager(CASES[name], backend("stepjit"))
    assert (stepjit.stats().compiles > before) == (name not in NOTHING_FOR_THE_BACKEND)


@pytest.mark.parametrize("name", sorted(BEYOND_ANY_BACKEND))
def test_pytorch_fails_what_the_backend_is_spared(name):
    with pytest.raises((AssertionError, RuntimeError)):
        assert_equals_eager(CASES[name], backend("aot_eager"))
