import cases
import pytest
import stepjit
import torch
from torch.utils._pytree import tree_flatten

ROUTES = {"jit": stepjit.jit, "backend": lambda function: torch.compile(function, backend="stepjit")}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", [name for name in vars(cases) if name.startswith("case_")])
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_case(name, route):
    case = getattr(cases, name)
    expected, structure = tree_flatten(case(lambda function: function))
    actual, actual_structure = tree_flatten(case(ROUTES[route]))
    assert actual_structure == structure
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, torch.Tensor):
            torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6, equal_nan=True)
        else:
            assert ours == theirs
