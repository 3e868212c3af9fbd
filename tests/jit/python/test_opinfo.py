"""A seeded slice of what opinfo.py runs whole."""

import random

import opinfo
import pytest

SLICE = random.Random(0).sample(opinfo.entries(), 100)


@pytest.mark.parametrize(("op", "label"), SLICE, ids=[f"{op.full_name}-{label}" for op, label in SLICE])
def test_entry(op, label):
    verdict, cause = opinfo.check_entry(op, label, limit=2)
    assert verdict not in ("wrong", "crashed"), cause
