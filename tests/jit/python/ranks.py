"""What torchrun starts on each of two ranks for test_distributed.py: `ranks.py STORE_FILE SCENARIO ...`."""

import contextlib
import copy
import datetime
import os
import sys
import warnings

import pytest
import stepjit
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook, fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel

RANK = int(os.environ["RANK"])
STEPS, ROWS = 20, 6
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def network(norm=False):
    torch.manual_seed(0)
    middle = [nn.BatchNorm1d(24)] if norm else []
    return nn.Sequential(nn.Linear(12, 24), *middle, nn.Tanh(), nn.Linear(24, 24), nn.ReLU(), nn.Linear(24, 5))


def batch(step, rank=RANK, rows=ROWS):
    generator = torch.Generator().manual_seed(2 * step + rank)
    return torch.randn(rows, 12, generator=generator), torch.randint(5, (rows,), generator=generator)


def replicated(model, **options):
    return DistributedDataParallel(model, bucket_cap_mb=0.001, **options)


class Trainer:
    def __init__(self, model, compiled=False):
        self.model = model
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, STEPS)
        self.step = stepjit.jit(self.train, model, self.optimizer, strict=True) if compiled else self.train

    def backward(self, x, y):
        loss = F.cross_entropy(self.model(x), y)
        loss.backward()
        return loss.detach()

    def update(self):
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def train(self, x, y):
        loss = self.backward(x, y)
        self.update()
        return loss

    def run(self, batches):
        for each in batches:
            self.step(*each)
            self.schedule.step()
        return self


def assert_ranks_identical(model):
    own = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
    both = [torch.empty_like(own) for _ in range(2)]
    dist.all_gather(both, own)
    assert torch.equal(*both)


def assert_alike(model, expected):
    values = [list(each.state_dict().values()) for each in (model, expected)]
    torch.testing.assert_close(*values)
    assert_ranks_identical(model)


@scenario
def joined_batch():
    ours = Trainer(replicated(network()), compiled=True).run(batch(i) for i in range(STEPS))
    joined = ([torch.cat(pair) for pair in zip(batch(i, 0), batch(i, 1), strict=True)] for i in range(STEPS))
    assert_alike(ours.model, Trainer(network()).run(joined).model)
    compiles = stepjit.stats().compiles
    ours.step(*batch(0))
    assert 0 < compiles == stepjit.stats().compiles, ours.step.explain()


@scenario
def uneven_batches_and_buffers():
    batches = [batch(i, rows=ROWS - RANK * (i % 4)) for i in range(STEPS)]
    ours = Trainer(replicated(network(norm=True)), compiled=True).run(batches)
    assert_alike(ours.model, Trainer(replicated(network(norm=True))).run(batches).model)


class Accumulating(Trainer):
    def train(self, x, y):
        with self.model.no_sync():
            self.backward(x[:3], y[:3])
        return super().train(x[3:], y[3:])


@scenario
def no_sync_inside():
    batches = [batch(i) for i in range(5)]
    ours, eager = (Accumulating(replicated(network(norm=True)), compiled).run(batches) for compiled in (True, False))
    assert_alike(ours.model, eager.model)


@scenario
def no_sync_outside():
    ours, eager = (Trainer(replicated(network(norm=True), gradient_as_bucket_view=True)) for _ in range(2))
    for trainer, backward in ((ours, stepjit.jit(ours.backward, ours.model, strict=True)), (eager, eager.backward)):
        for i in range(12):
            with trainer.model.no_sync() if i % 3 < 2 else contextlib.nullcontext():
                backward(*batch(i))
            if i % 3 == 2:
                trainer.update()
    assert_alike(ours.model, eager.model)


@scenario
def a_bucket_starts_before_the_backward_pass_goes_on():
    trainer, first_grads = Trainer(replicated(network()), compiled=True), []

    def note_and_reduce(group, bucket):
        first_grads.append(trainer.model.module[0].weight.grad is not None)
        return allreduce_hook(group, bucket)

    trainer.model.register_comm_hook(None, note_and_reduce)
    trainer.run(batch(i) for i in range(3))
    assert first_grads[-2:] == [False, True], first_grads


@scenario
def channels_last():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Unflatten(1, (3, 2, 2)), nn.Conv2d(3, 5, 2), nn.Flatten())
    model.to(memory_format=torch.channels_last)
    batches = [batch(i) for i in range(3)]
    ours, eager = (Trainer(replicated(copy.deepcopy(model)), compiled).run(batches) for compiled in (True, False))
    assert_alike(ours.model, eager.model)


@scenario
def only_one_rank_compiles():
    batches = [batch(i) for i in range(4)]
    ours, eager = (Trainer(replicated(network()), compiled).run(batches) for compiled in (RANK == 0, False))
    torch.testing.assert_close(*(list(trainer.model.parameters()) for trainer in (ours, eager)))


def communicate(x, total):
    low, high, mean, shared, count = x.clone(), x.t() * 1, x + 1, x * 3, (x > 0).sum()
    work = dist.all_reduce(low, dist.ReduceOp.MIN, async_op=True)
    dist.all_reduce(mean, op=dist.ReduceOp.AVG)
    high = high.contiguous()
    dist.all_reduce(high[1:], dist.ReduceOp.MAX)
    dist.broadcast(shared, src=1)
    dist.all_reduce(count)
    work.wait()
    dist.all_reduce(total.add_(low.sum()))
    return low * 2, high, mean, shared, count.item()


@scenario
def explicit_collectives():
    step, totals = stepjit.jit(communicate, strict=True), torch.zeros(2)
    ours, eager = totals[0].clone(), totals[1].clone()
    for i in range(6):
        x = batch(i, rows=2 + i)[0]
        torch.testing.assert_close((step(x, ours), ours), (communicate(x, eager), eager))


class Wide(nn.Module):
    """Dynamo compiles only the user's own forward, and cuts this one at the end of a bucket."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(12, 600), nn.Tanh(), nn.Linear(600, 600), nn.Tanh(), nn.Linear(600, 5))

    def forward(self, x):
        return self.layers(x)


@scenario
def backend():
    wide = Wide()
    model, eager = (DistributedDataParallel(copy.deepcopy(wide), bucket_cap_mb=1) for _ in range(2))
    batches = [batch(i) for i in range(3)]
    graphs = []

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("stepjit")(graph, inputs)

    Trainer(torch.compile(model, backend=counting)).run(batches)
    assert len(graphs) >= 2, len(graphs)
    assert_alike(model, Trainer(eager).run(batches).model)

    def summed(x):
        y = x * 2
        dist.all_reduce(y)
        return y + 1

    compiled = torch.compile(summed, backend="stepjit", fullgraph=True)
    for x, _ in batches:
        torch.testing.assert_close(compiled(x), summed(x))


def with_a_spare_parameter(**options):
    model = network()
    model[0].spare = nn.Parameter(torch.ones(1))
    return replicated(model, **options)


def with_a_hook():
    model = replicated(network())
    model.register_comm_hook(None, fp16_compress_hook)
    return model


@scenario
def options_of_ddp():
    batches = [batch(i) for i in range(4)]
    for make in (
        lambda: with_a_spare_parameter(find_unused_parameters=True),
        lambda: with_a_spare_parameter(static_graph=True),
        with_a_hook,
    ):
        ours, eager, compiles = Trainer(make()), Trainer(make()), stepjit.stats().compiles
        ours.step = stepjit.jit(ours.train)
        values = [list(each.run(batches).model.parameters()) for each in (ours, eager)]
        torch.testing.assert_close(*values, **({"rtol": 0, "atol": 1e-4} if make is with_a_hook else {}))
        assert stepjit.stats().compiles > compiles


@scenario
def uneven_numbers_of_batches():
    trainers = [Trainer(replicated(network()), compiled) for compiled in (True, False)]
    for trainer in trainers:
        with trainer.model.join():
            trainer.run(batch(i) for i in range(3 + 2 * RANK))
    assert_alike(*(trainer.model for trainer in trainers))


@scenario
def other_collectives():
    def gather(x):
        parts = [torch.empty_like(x) for _ in range(2)]
        dist.all_gather(parts, x * 2)
        dist.barrier()
        total = torch.cat(parts).sum()
        work = dist.all_reduce(total, async_op=True)
        return total, work, x if parts[0].sum() > 0 else -x

    step = stepjit.jit(gather)
    with pytest.warns(stepjit.FallbackWarning, match="allgather|barrier"):
        for i in range(4):
            outcomes = []
            for function in (step, gather):
                total, work, signed = function(batch(i)[0])
                work.wait()
                outcomes.append((total, signed))
            torch.testing.assert_close(*outcomes)


def warm_trainer(timeout):
    """Ranks compile at their own pace, so the timeout starts after that."""
    group = dist.new_group()
    trainer = Trainer(replicated(network(norm=True), process_group=group), compiled=True)
    trainer.run(batch(i) for i in range(3))
    dist.barrier()
    group.set_timeout(datetime.timedelta(seconds=timeout))
    return trainer


def assert_fails_whole(trainer, error, x, y):
    def state():
        return [parameter.detach() for parameter in trainer.model.parameters()], trainer.optimizer.state_dict()["state"]

    before = copy.deepcopy(state())
    with pytest.raises(error):
        trainer.step(x, y)
    torch.testing.assert_close(state(), before, rtol=0, atol=0)


@scenario
def bad_label():
    trainer, (x, y) = warm_trainer(timeout=1), batch(3)
    y[0] += 99 * RANK
    assert_fails_whole(trainer, stepjit.DataError if RANK else RuntimeError, x, y)
    assert_ranks_identical(trainer.model)


@scenario
def death():
    trainer = warm_trainer(timeout=10)
    if RANK:
        print("passed death", flush=True)
        os._exit(0)
    assert_fails_whole(trainer, RuntimeError, *batch(3))


if __name__ == "__main__":
    warnings.simplefilter("error", stepjit.FallbackWarning)
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", datetime.timedelta(seconds=60), world_size=2, rank=RANK)
    for name in sys.argv[2:]:
        SCENARIOS[name]()
        print(f"passed {name}", flush=True)
    dist.destroy_process_group()
