"""`Step.stress` passes sound steps, finds planted faults, and leaves no trace."""

import json
import os
import pty
import random
import sys
import threading
from pathlib import Path

import pytest
import stepjit
import torch
import torch.nn.functional as F
from stepjit._compiling import lowering, programs
from stepjit._stress.cases import Call, Cases
from stepjit._stress.changes import Changes
from stepjit._stress.snapshot import Snapshot
from support import assert_same, frozen, state_of, training
from torch import nn
from torch.utils._pytree import tree_map_only

CALLS = 10_000 if os.environ.get("STEPJIT_THOROUGH") else 40


def normed_net(lr=1e-3):
    """The first bias has a true gradient of zero, so Adam moves it by a whole step of rounding error."""
    model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
    return model, torch.optim.Adam(model.parameters(), lr=lr)


def examples():
    return torch.randn(5, 6), torch.arange(5) % 3


def test_rounding_is_no_mismatch_and_all_is_left_as_it_was():
    model, optimizer = normed_net()
    scheduler, losses = torch.optim.lr_scheduler.StepLR(optimizer, 3), []

    def train(x, y):
        losses.append(training(model, optimizer)(F.dropout(x, 0.1), y).item())
        scheduler.step()

    def everything():
        flags = [it.requires_grad for it in model.parameters()], [it.training for it in model.modules()]
        generators = torch.get_rng_state(), random.getstate()
        return tree_map_only(
            torch.Tensor,
            torch.Tensor.tolist,
            frozen([state_of(model, optimizer, scheduler), flags, losses, generators, x, y]),
        )

    x, y = examples()
    step = stepjit.jit(train)
    step(x, y)
    before, tensors = everything(), [*model.parameters(), *(p.grad for p in model.parameters())]
    report = step.stress(x, y, calls=CALLS, threads=2)
    assert (report.calls, report.mismatches, report.program, report.fallbacks) == (CALLS, 0, None, {}), report
    assert report.compiles > 0 and report.hit_rate > 0.5 and report.ill_conditioned > 0, report
    assert everything() == before
    assert all(
        a is b for a, b in zip(tensors, [*model.parameters(), *(p.grad for p in model.parameters())], strict=True)
    )


def lose_second_moments(monkeypatch):
    apply = lowering.Lowering._apply

    def faulty(self, operation):
        for slot in operation.args[3] if operation.name == "stepjit.adam_" else ():
            self.values[slot] = self.tracer.apply("aten.clone", self.values[slot])
        apply(self, operation)

    monkeypatch.setattr(lowering.Lowering, "_apply", faulty)


def spoil_the_tail(monkeypatch):
    """Past the first four rows, ReLU lets everything through."""
    apply = lowering.Lowering._apply

    def faulty(self, operation):
        apply(self, operation)
        if operation.name == "aten.relu.default":
            call, x = self.tracer.apply, self.values[operation.args[0]]
            rows = call("aten.unsqueeze", call("aten.arange", call("aten.sym_size.int", x, 0)), 1)
            is_tail = call("aten.ge.Scalar", rows, 4)
            self.values[operation.results] = call("aten.where.self", is_tail, x, self.values[operation.results])

    monkeypatch.setattr(lowering.Lowering, "_apply", faulty)


def keep_stale_hyperparameters(monkeypatch):
    lower = programs.Binding.lower

    def faulty(self, tracer, arguments):
        baked = [it if type(it) is float else None for it in self.numbers]
        given = arguments[len(arguments) - len(baked) :]
        kept = [value if number is None else number for value, number in zip(given, baked, strict=True)]
        return lower(self, tracer, (*arguments[: len(arguments) - len(baked)], *kept))

    monkeypatch.setattr(programs.Binding, "lower", faulty)


@pytest.mark.parametrize(
    ("plant", "symptom", "most_calls"),
    [(lose_second_moments, "exp_avg_sq", 1), (spoil_the_tail, "result", 1), (keep_stale_hyperparameters, "", 2)],
)
def test_a_planted_fault_is_found_and_its_program_repeats_it(plant, symptom, most_calls, monkeypatch):
    def make():
        torch.manual_seed(0)
        model, optimizer = normed_net(lr=0.01)
        return model, optimizer, training(model, optimizer)

    def replayed(jit):
        model, optimizer, train = make()
        names = {"model": model, "optimizer": optimizer, "examples": (x, y)}
        exec(report.program, names)
        return [
            names["replay"](jit(train)),
            optimizer.state[model[3].weight]["exp_avg_sq"].sqrt(),
            model[3].weight,
        ]

    x, y = examples()
    with monkeypatch.context() as patch:
        plant(patch)
        report = stepjit.jit(make()[2]).stress(x, y, calls=30 if most_calls > 1 else 2, threads=1, seed=1)
        assert report.mismatches and symptom in report.first_mismatch, report
        assert report.program in str(report) and report.program.count(" step(") <= most_calls, report
        expected = replayed(lambda train: train)
        with pytest.raises(AssertionError):
            assert_same(replayed(stepjit.jit), expected)
    assert_same(replayed(stepjit.jit), expected)


def test_arguments_vary_and_calls_without_effects_come_from_several_threads():
    seen, threads = set(), set()
    note, note_thread = seen.add, threads.add  # a storm cannot put back what it does not reach

    def blend(a, b, rate):
        note((a.shape[0], a.is_contiguous(), a.untyped_storage()._cdata == b.untyped_storage()._cdata, repr(rate)))
        note_thread(threading.get_ident())
        return (a * rate + b).sum(1)

    cases, dice = Cases((torch.randn(3, 4), torch.randn(3, 4), 0.5)), random.Random(0)
    cases.find_groups(lambda form: len({tensor.shape for tensor in cases.build(Call(form, 0))[0][:2]}) == 1)
    assert cases.groups == [((0, 0), (1, 0)), ((0, 1), (1, 1))]
    for _ in range(200):
        args = cases.build(Call(cases.draw_form(dice), 0))[0]
        if args[0].shape == args[1].shape:
            blend(*args)
    sizes, layouts, aliases, rates = map(set, zip(*seen, strict=True))
    assert {0, 1, 3, 7} <= sizes and layouts == aliases == {True, False} and {"nan", "-0.0", "0.5"} <= rates

    report = stepjit.jit(blend).stress(torch.randn(3, 4), torch.randn(3, 4), 0.5, calls=24, threads=3)
    assert report.mismatches == 0 and report.compiles > 0 and len(threads) == 4, report


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_every_kind_of_change_keeps_a_step_valid():
    model, optimizer = normed_net()
    train, dice, kinds = training(model, optimizer), random.Random(0), set()
    start = Snapshot({"function": train})
    changes, before = Changes(start), frozen(state_of(model, optimizer))
    for _ in range(60):
        train(*examples())
        changes.apply(change := changes.draw(dice))
        kinds.add(change.kind)
    assert kinds == {"a hyperparameter", "a scheduler", "train and eval", "freezing", "a new group", "reloading"}
    start.restore()
    assert_same(frozen(state_of(model, optimizer)), before)
    assert "step" not in vars(optimizer) and model.training


def test_an_unsound_rewrite_is_a_mismatch():
    step = stepjit.jit(lambda x: (x * x).sqrt() + 1, rewrites=[(lambda a: (a * a).sqrt(), lambda a: a)])
    report = step.stress(torch.tensor([1.5, -2.0, -1.0] * 20), calls=2, threads=1)
    assert report.mismatches == 2 and "like(" not in report.program, report


def test_state_that_cannot_be_put_back_is_named_as_the_cause():
    numbers = iter(range(10**6))
    report = stepjit.jit(lambda x: x + next(numbers)).stress(torch.ones(1), calls=1, threads=1)
    assert "eager mode does not repeat it either" in report.first_mismatch


def test_the_report_has_the_keys_of_the_command_line_and_a_terminal_shows_progress(monkeypatch):
    reader, writer = pty.openpty()
    with open(writer, "w") as terminal, open(reader, "rb", buffering=0) as screen:
        monkeypatch.setattr(sys, "stderr", terminal)
        report = stepjit.jit(torch.sin).stress(torch.randn(2), calls=3, threads=1)
        assert b"1 of 3 calls" in screen.read(1000)
    page = (Path(__file__).parents[3] / "docs/command-line.md").read_text()
    keys = next(line for line in page.splitlines() if line.startswith("| `--json` | keys:")).split("`")[3::2]
    assert len(keys) >= 15 and json.loads(report.json()).keys() >= set(keys)


def test_bad_requests():
    step = stepjit.jit(lambda x: x @ x)
    with pytest.raises(
        stepjit.Error, match=r"fails in eager mode on arguments like the examples: (mm: )?mat1 and mat2"
    ):
        step.stress(torch.ones(2, 3))
    with pytest.raises(stepjit.Error, match="1 to 1024 threads"):
        step.stress(torch.ones(2, 2), threads=0)
    with pytest.raises(TypeError, match="calls must be an int"):
        step.stress(torch.ones(2, 2), calls=1e3)
    with pytest.raises(stepjit.Error, match="lazy module"):
        stepjit.jit(nn.LazyLinear(2)).stress(torch.ones(2, 2))
