import os
import signal

# Before OpenMP or stepjit starts: share the cores politely, and never touch the user's cache.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ["STEPJIT_CACHE_DIR"] = ""
os.environ["HF_HUB_OFFLINE"] = "1"

import pytest
import torch

# A shell starts its background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
