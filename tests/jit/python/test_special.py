"""Special functions over wide ranges: against mpmath in f64, where PyTorch has fewer digits, and against eager mode."""

import functools
import math

import mpmath
import pytest
import stepjit
import torch
from torch import special

pytestmark = pytest.mark.filterwarnings("error::stepjit.FallbackWarning")

POSITIVE = torch.cat([torch.linspace(0.05, 12, 60), torch.logspace(-20, 2.5, 20)]).double()
SIGNED = torch.cat([POSITIVE, -POSITIVE])
KINDS = [f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"]
FAMILIES = [*KINDS, "hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"]


def compiled(function, *operands):
    before = stepjit.stats().compiles
    result = stepjit.jit(lambda *args: function(*args))(*operands)
    assert stepjit.stats().compiles > before
    return result


def exactly(function, *operands):
    columns = [it.flatten().tolist() for it in torch.broadcast_tensors(*operands)]
    with mpmath.workdps(25):
        values = [float(function(*row)) for row in zip(*columns, strict=True)]
    return torch.tensor(values, dtype=torch.float64).view(torch.broadcast_shapes(*(it.shape for it in operands)))


@pytest.mark.parametrize(
    ("name", "exact", "x", "atol"),
    [
        *[(f"bessel_j{n}", functools.partial(mpmath.besselj, n), SIGNED, 1e-14) for n in (0, 1)],
        *[(f"bessel_y{n}", functools.partial(mpmath.bessely, n), POSITIVE, 1e-14) for n in (0, 1)],
        *[(f"modified_bessel_k{n}", functools.partial(mpmath.besselk, n), POSITIVE, 0) for n in (0, 1)],
        ("scaled_modified_bessel_k1", lambda x: mpmath.besselk(1, x) * mpmath.exp(x), POSITIVE, 0),
        ("airy_ai", mpmath.airyai, POSITIVE[POSITIVE < 20], 0),
        ("airy_ai", mpmath.airyai, -POSITIVE[POSITIVE < 20], 1e-14),
    ],
)
def test_bessel_functions_have_their_digits(name, exact, x, atol):
    torch.testing.assert_close(compiled(getattr(special, name), x), exactly(exact, x), rtol=5e-14, atol=atol)


def test_zeta_has_its_digits():
    s = torch.tensor([[2.0], [3], [8], [25]], dtype=torch.float64)
    q = torch.tensor([-30.25, -0.7, 1e-3, 0.5, 1, 7, 20], dtype=torch.float64)

    def exact(s, q):
        with mpmath.workdps(80):
            return mpmath.zeta(s, q)

    torch.testing.assert_close(compiled(special.zeta, s, q), exactly(exact, s, q), rtol=1e-13, atol=0)


def test_incomplete_gamma_functions_keep_their_relative_accuracy_in_both_tails():
    a = torch.tensor([0.01, 0.5, 1, 7, 150, 9999, 10001, 2e5], dtype=torch.float64)[:, None]
    x = a * (torch.tensor([-12, -3, -0.5, 0, 0.01, 0.9, 1.1, 4, 12]) / (a + 9).sqrt()).exp()
    lower, upper = compiled(lambda a, x: (torch.igamma(a, x), torch.igammac(a, x)), a, x)

    def exact(a, x, is_upper):
        with mpmath.workdps(220):
            part = mpmath.hyp1f1(1, mpmath.mpf(a) + 1, x, maxterms=10**5) * mpmath.mpf(x) ** a
            part *= mpmath.exp(-x) / mpmath.gamma(mpmath.mpf(a) + 1)
            return 1 - part if is_upper else part

    for result, is_upper in ((lower, False), (upper, True)):
        expected = exactly(functools.partial(exact, is_upper=is_upper), a, x)
        torch.testing.assert_close(result, expected, rtol=1e-9, atol=0)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_element_has_a_degree_of_its_own(name):
    x, degrees = torch.linspace(0, 1, 37, dtype=torch.float64), (torch.arange(5 * 37) * 7 % 61 - 2).view(5, 37)
    function = getattr(special, name)
    torch.testing.assert_close(compiled(function, x, degrees), function(x, degrees), rtol=1e-10, atol=1e-10)


def test_a_degree_beyond_the_limit_is_left_to_pytorch():
    x, degrees = torch.tensor([0.5, -0.25]), torch.tensor([3, 1 << 21])
    expected = special.chebyshev_polynomial_t(x, degrees)
    with pytest.warns(stepjit.FallbackWarning, match="the degree is 2097152, but may be at most 1048576"):
        torch.testing.assert_close(compiled(special.chebyshev_polynomial_t, x, degrees), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_frexp_and_nextafter_are_exact(dtype):
    info = torch.finfo(dtype)
    least = info.tiny * info.eps
    sizes = torch.tensor([0, least, 3 * least, info.tiny, 0.3, 1, 2, 1000, info.max, math.inf, math.nan], dtype=dtype)
    x = torch.cat([sizes, -sizes])

    def parts(x):
        nearby = torch.nextafter(x[:, None], x)
        return nearby, nearby.signbit() & ~nearby.isnan(), *torch.frexp(x)

    torch.testing.assert_close(compiled(parts, x), parts(x), rtol=0, atol=0, equal_nan=True)
