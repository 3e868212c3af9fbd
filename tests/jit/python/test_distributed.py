"""Two ranks under torchrun, on loopback. Starting them is slow, so one launch runs all of ranks.py's scenarios."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

RANKS = Path(__file__).with_name("ranks.py")
SCENARIOS = (
    "joined_batch",
    "uneven_batches_and_buffers",
    "no_sync_inside",
    "no_sync_outside",
    "a_bucket_starts_before_the_backward_pass_goes_on",
    "channels_last",
    "only_one_rank_compiles",
    "explicit_collectives",
    "backend",
    "options_of_ddp",
    "uneven_numbers_of_batches",
    "other_collectives",
    "bad_label",
    "death",  # last, as it leaves one rank
)


def launch(cache, *scenarios, program=(RANKS,)):
    """The ranks meet through files, since PyTorch's TCP store would listen on every interface."""
    folder = tempfile.mkdtemp(dir=cache.parent)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/agents"]
    command += [*program, f"{folder}/ranks", *scenarios]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "OMP_NUM_THREADS": "1",
        "STEPJIT_CACHE_DIR": str(cache),
    }
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        try:
            return run.communicate(timeout=150)[0], run.returncode
        finally:
            run.terminate()  # which torchrun passes on to the ranks


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Both ranks compile the same code at the same time, into this."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def outcome(cache):
    return launch(cache, *SCENARIOS)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_both_ranks(outcome, scenario):
    assert outcome[0].count(f"passed {scenario}") == 2, outcome[0]


def test_ranks_leave_a_cache_that_the_next_job_reads(outcome, cache):
    def entries():
        return {path: path.stat().st_ino for path in cache.rglob("*") if path.is_file()}

    before = entries()
    assert outcome[1] == 0 and before
    output, status = launch(cache, "joined_batch")
    assert status == 0, output
    assert entries() == before


UNCHANGED_PROGRAM = """
import copy, os, sys, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=2)
torch.manual_seed(0)
start = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
data = torch.randn(12, 2, 8, 4)

def train(model, batches):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for x in batches:
        optimizer.zero_grad()
        (model(x) - x.sum(-1, keepdim=True)).square().mean().backward()
        optimizer.step()
    return list(model.parameters())

together = train(torch.nn.parallel.DistributedDataParallel(copy.deepcopy(start)), data[:, rank])
stepjit = sys.modules["stepjit"]
assert stepjit.stats().compiles
stepjit.uninstall()
torch.testing.assert_close(together, train(start, data))
dist.destroy_process_group()
print(f"rank {rank} agrees")
"""


def test_torchrun_with_the_launcher(cache, tmp_path):
    (tmp_path / "train.py").write_text(UNCHANGED_PROGRAM)
    output, status = launch(cache, program=("-m", "stepjit", tmp_path / "train.py"))
    assert status == 0 and output.count(" agrees") == 2, output
