import os

# Before OpenMP or stepjit starts: share the cores politely, and never touch the user's cache.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ["STEPJIT_CACHE_DIR"] = ""
os.environ["HF_HUB_OFFLINE"] = "1"

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
