"""Programs that wrap nothing, under `stepjit.install()`."""

import copy
import gc
import io
import pickle
import random
import sys
import warnings
import weakref

import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import assert_same, batch, classifier, frozen, state_of, watched
from torch import nn
from torch.jit._script import script  # PyTorch 2.16 has no public names for these two
from torch.jit._trace import trace
from torch.utils.data import DataLoader, TensorDataset


def watchers_of(program, defers=False):
    """Holds the generator `program()` to eager mode, under a watcher that skips no Python and under one that does."""

    def run():
        torch.manual_seed(0)
        return [*map(frozen, program()), torch.get_rng_state()]

    expected = run()
    for skips in (False, True):
        with watched(defers, skips) as watcher, warnings.catch_warnings(action="error"):
            actual = run()
        assert_same(actual, expected)
        assert not torch._C._len_torch_function_stack()
        yield watcher


def compare(program, defers=False):
    """Gives the first watcher's stretches, the most followed first."""
    watcher, _ = watchers_of(program, defers)
    return sorted(watcher.stretches.values(), key=lambda stretch: -stretch.followed)


def test_a_loop_over_a_data_loader():
    def program():
        net = classifier(torch.optim.AdamW, nn.Dropout)
        loader = DataLoader(TensorDataset(*batch(50)), batch_size=4, shuffle=True)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(net.optimizer, 0.9)
        for _ in range(2):
            for x, y in loader:
                loss = net.step(x, y)
                scheduler.step()
                yield loss.item()
        yield state_of(net.model, net.optimizer)

    before = stepjit.stats().compiles
    assert compare(program)[0].followed >= 19
    assert 0 < stepjit.stats().compiles - before <= 2 * 3  # under two watchers


def test_a_step_that_takes_its_own_number_from_a_loader():
    def program():
        net, numbers = classifier(), iter(DataLoader(range(60), batch_size=2, collate_fn=sum))

        def step(x, y):
            return net.step(x / (1 + next(numbers)), y)

        for _ in range(30):
            yield step(*batch())

    assert compare(program)[0].followed >= 20


def test_accumulation_at_varying_sizes():
    def program():
        net = classifier(torch.optim.Adam)
        for step in range(30):
            x, y = batch(2 + step * 5 % 13)
            loss = F.cross_entropy(net.model(x), y)
            loss.backward()
            if step % 2:
                nn.utils.clip_grad_norm_(net.model.parameters(), 0.5)
                net.optimizer.step()
                net.optimizer.zero_grad()
            yield loss.item()
        yield state_of(net.model, net.optimizer)

    stretch = compare(program)[0]
    assert stretch.followed >= 22 and stretch.recorded <= 5


def test_an_evaluation_that_reads_nothing_until_its_end():
    def program():
        model, total = classifier().model, torch.zeros(())
        with torch.no_grad():
            for _ in range(20):
                x, y = batch()
                total += (model(x).argmax(1) == y).sum()
        yield total

    assert compare(program)[0].followed >= 15


def test_generation_with_a_growing_cache():
    def program():
        embedding, head = nn.Embedding(11, 8), nn.Linear(8, 11)
        token, cache = torch.tensor([[1], [2]]), torch.randn(2, 2, 8)
        with torch.inference_mode():
            for _ in range(30):
                cache = torch.cat([cache, query := embedding(token)], 1)
                token = head((query @ cache.mT).softmax(-1) @ cache).argmax(-1)
                yield token.tolist()
        yield cache

    stretch = compare(program)[0]
    assert stretch.followed >= 24 and stretch.recorded <= 3


def test_a_rollout_that_fills_a_buffer():
    def program():
        model, actions = classifier().model, torch.zeros(20, 6, dtype=torch.long)
        for t in range(20):
            with torch.no_grad():
                action = model(torch.from_numpy(torch.randn(6, 4).numpy())).softmax(-1).multinomial(1)[:, 0]
            actions[t] = action
            yield action.numpy().tolist()
        yield actions

    assert compare(program)[0].followed >= 14


def test_work_on_other_data_runs_at_once_but_overtakes_nothing():
    def program():
        net, store = classifier(), torch.randn(12, 4)
        older_view, flat = store[:6], net.model[0].weight.detach().view(-1)
        for _ in range(10):
            with torch.no_grad():
                before = net.model(store[:6])
                mean = older_view.mean()
                older_view.mul_(0.5).add_(1)
                net.model[0].weight.mul_(0.9)
                seen = flat.sum()
            yield before, mean, seen

    assert compare(program)[0].followed >= 5


class Surrogate(torch.autograd.Function):
    forward = staticmethod(lambda context, x: (x > 0).float())
    backward = staticmethod(lambda context, gradient: gradient / 2)


def surrogate_program():
    net = classifier(torch.optim.Adam)
    net.model[1].forward = Surrogate.apply
    for _ in range(40):
        yield net.step(*batch())
    yield state_of(net.model, net.optimizer)


def test_what_cannot_be_followed_is_seldom_tried_and_keeps_a_compiled_update():
    update, *others = compare(surrogate_program)
    (model,) = (stretch for stretch in others if "autograd.Function" in stretch.reason)
    assert update.followed >= 34 and (model.followed, model.recorded) == (0, 0)


def test_what_cannot_be_followed_is_deferred_if_its_operators_are_large():
    before = stepjit.stats().compiles
    assert max(stretch.deferred for stretch in compare(surrogate_program, defers=True)) >= 36
    assert stepjit.stats().compiles > before


def test_a_program_whose_operators_keep_changing_is_left_alone():
    def program():
        net = classifier()
        for step in range(60):
            x, y = batch()
            logits = net.model(x)
            for _ in range(step):
                logits = logits.sin()
            F.cross_entropy(logits, y).backward()
            net.optimizer.step()
        yield state_of(net.model)

    assert sum(stretch.recorded for stretch in compare(program) if not stretch.followed) < 20


def test_saving_and_copying_in_the_middle():
    def program():
        net = classifier(torch.optim.Adam)
        for step in range(20):
            x, y = batch()
            logits = net.model(x)
            if step % 6 == 5:
                torch.save((net.model.state_dict(), logits), file := io.BytesIO())
                file.seek(0)
                yield torch.load(file), pickle.loads(pickle.dumps(logits)), copy.deepcopy(net.model).state_dict()
            F.cross_entropy(logits, y).backward()
            net.optimizer.step()
            net.optimizer.zero_grad()
        yield state_of(net.model)

    assert compare(program)[0].followed >= 8


def test_a_bad_label_changes_no_parameter_and_training_goes_on():
    net = classifier(torch.optim.Adam)
    with watched() as watcher:
        for _ in range(8):
            net.step(*batch())
        before = frozen([net.model.state_dict(), net.optimizer.state_dict()])
        with pytest.raises(IndexError):
            net.step(torch.randn(6, 4), torch.full((6,), 7))
        assert_same(frozen([net.model.state_dict(), net.optimizer.state_dict()]), before)
        followed = sum(stretch.followed for stretch in watcher.stretches.values())
        assert followed and all(net.step(*batch()).isfinite() for _ in range(3))
        assert sum(stretch.followed for stretch in watcher.stretches.values()) > followed


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_own_compilers_and_fast_paths():
    def program():
        net = classifier()
        layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        encoder = nn.TransformerEncoder(layer, 1, mask_check=False).eval()
        with warnings.catch_warnings(action="ignore"):
            models = torch.compile(net.model, backend="eager"), script(net.model)
            for step in range(8):
                x, y = batch()
                yield net.step(x, y), [model(x) for model in models]
                if step > 5:
                    yield trace(net.model, x)(x), torch.export.export(net.model, (x,)).module()(x)
                with torch.no_grad():
                    yield encoder(x.view(2, 3, 4), src_key_padding_mask=torch.tensor([[0, 0, 1], [0, 0, 0]]).bool())

    assert compare(program)[0].followed


def test_a_wrapped_step_is_still_skipped():
    net = classifier()
    with watched():
        step = stepjit.jit(net.step)
        for _ in range(6):
            step(*batch())
    assert step._skipper.skipped_calls == 4


def test_watching_stops_where_nothing_repeats_and_starts_again_for_training():
    net, x = classifier(), torch.ones(3)
    with watched() as watcher:
        for _ in range(40_000):
            x.dim()
        assert watcher.is_resting and not torch._C._len_torch_function_stack()
        for _ in range(10):
            net.step(*batch())
        assert not watcher.is_resting and any(stretch.followed for stretch in watcher.stretches.values())


def test_watching_stops_where_it_costs_more_than_the_steps_gain():
    net, rows, watched_steps = classifier(torch.optim.Adam), torch.ones(2000), 0
    with watched() as watcher:
        for _ in range(150):
            for row in range(len(rows)):
                rows[row]
            watched_steps += not watcher.is_resting
            net.step(*batch())
        assert any(stretch.followed for stretch in watcher.stretches.values())
    assert watched_steps < 60


def test_nothing_grows_with_steps_or_sizes():
    net = classifier(torch.optim.Adam)

    def objects_after(sizes):
        for n in sizes:
            net.step(*batch(n)).item()
        gc.collect()
        return len(gc.get_objects())

    with watched() as watcher:
        early, late = objects_after(range(2, 40)), objects_after(range(40, 340))
    assert late - early < 50
    assert max(stretch.followed for stretch in watcher.stretches.values()) > 320


needs_skipping = pytest.mark.skipif(sys.version_info < (3, 12), reason="Python 3.11 has no hook for calls")


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return (x > 0).float()

    @staticmethod
    def backward(context, gradient):
        return gradient / (1 + context.saved_tensors[0].abs())


def skipped_calls(program):
    _, watcher = watchers_of(program)
    return {step.function.__name__: step.skipper.skipped_calls for step in watcher.steps.values()}


@needs_skipping
def test_the_function_around_a_stretch_is_found_and_skipped_until_what_it_reads_changes():
    def program():
        net, settings = classifier(), {"scale": 1.0, "log": None}

        def train_step(x, y):
            net.optimizer.zero_grad()
            with torch.no_grad():
                x = x * settings["scale"]
            loss = nn.functional.cross_entropy(Spike.apply(net.model(x)), y)
            loss.backward()
            net.optimizer.step()
            if settings["log"] is not None:
                settings["log"].append(loss.item())
            return loss.item()

        code = train_step.__code__
        for step in range(40):
            settings.update({15: {"scale": 3.0}, 30: {"log": []}}.get(step, {}))
            yield train_step(*batch(5 if step == 20 else 6))
        assert train_step.__code__ is code
        yield settings["log"], list(net.model.parameters())

    assert skipped_calls(program)["train_step"] >= 18


@needs_skipping
def test_the_steps_of_optimizers_are_skipped_where_nothing_else_is_compiled():
    def program():
        model = classifier().model
        model[1].forward = Surrogate.apply
        first, last = (torch.optim.Adam(layer.parameters(), lr=0.01) for layer in model[::2])
        scheduler, seen = torch.optim.lr_scheduler.ExponentialLR(first, 0.99), []
        for step in range(120):
            model.zero_grad()
            x, y = batch()
            F.cross_entropy(model(x), y).backward()
            if step == 80:
                model[0].bias.grad = None
            if step == 90:
                last.load_state_dict(copy.deepcopy(last.state_dict()))
            if step == 110:
                first.register_step_post_hook(lambda *call: seen.append(model[0].bias.clone()))
            first.step()
            last.step()
            scheduler.step()
        yield seen, state_of(model, first, last)

    torch.compile(torch.neg, backend="eager")(torch.ones(1))  # which wraps some of the optimizers' methods
    assert skipped_calls(program)["step"] >= 100


@needs_skipping
def test_a_large_optimizer_is_not_kept_alive_by_a_small_ones_proof():
    def train(size, steps):
        weight = nn.Parameter(torch.zeros(size))
        optimizer, weight.grad = torch.optim.SGD([weight], lr=0.1), torch.ones(size)
        for _ in range(steps):
            optimizer.step()
        return weakref.ref(optimizer)

    with watched(skips=True) as watcher:
        train(4, 80)
        large = train(1 << 21, 8)
        gc.collect()
        assert large() is None and sum(step.skipper.skipped_calls for step in watcher.steps.values()) > 10


@needs_skipping
def test_a_policy_is_skipped_while_it_acts_and_followed_while_it_learns():
    def program():
        net = classifier()

        def act(x):
            return net.model(x).softmax(-1)

        for _ in range(6):
            with torch.no_grad():
                for _ in range(10):
                    yield act(batch()[0]).tolist()
            net.optimizer.zero_grad()
            act(batch()[0]).square().sum().backward()
            net.optimizer.step()

    assert skipped_calls(program)["act"] >= 50


@needs_skipping
def test_a_policy_is_skipped_although_its_last_pass_has_not_ended():
    def program():
        net, values = classifier(), torch.zeros(40, 6, 3)

        def act(x):
            return net.model(x)

        for step in range(40):
            with torch.no_grad():
                values[step] = act(batch()[0])
        yield values

    assert skipped_calls(program)["act"] >= 35


@needs_skipping
def test_a_tiny_model_is_skipped_inside_a_function_that_cannot_be_proved():
    torch.manual_seed(0)
    model, xs = nn.Linear(4, 2), torch.randn(40, 4)

    def predict(x):
        return model(x).argmax()

    def act(row):
        with torch.no_grad():
            return predict(xs[row]).item() + 0 * random.randrange(2)

    expected = list(map(act, range(40)))
    with watched(skips=True, real_costs=True) as watcher:
        assert list(map(act, range(40))) == expected
    assert watcher.steps[predict].skipper.skipped_calls >= 30


def test_training_is_followed_although_acting_with_the_same_model_gains_nothing():
    net = classifier(torch.optim.Adam)
    with watched(real_costs=True) as watcher:
        for step in range(100):
            net.model(torch.randn(4)).argmax().item()
            if step > 20 and step % 3 == 0:
                net.step(*batch())
    whole_steps = [it for it in watcher.stretches.values() if any(len(path.calls) > 5 for path in it.atlas.paths)]
    assert sum(stretch.followed for stretch in whole_steps) >= 20


def test_two_models_that_are_frozen_in_turn():
    def program():
        nets = classifier(), classifier()
        for step in range(30):
            trained, other = nets if step % 2 else nets[::-1]
            for parameter in other.model.parameters():
                parameter.requires_grad = False
            x, y = batch()
            F.cross_entropy(trained.model(x) + other.model(x), y).backward()
            trained.optimizer.step()
            trained.optimizer.zero_grad()
            other.model.requires_grad_(True)
        yield state_of(nets[0].model, nets[1].model)

    assert [stretch.followed >= 10 for stretch in compare(program)[:2]] == [True, True]


@pytest.mark.parametrize("leaves_at", [None, 1, 3])
def test_results_go_into_a_buffer_from_before_the_stretch(leaves_at):
    def program():
        layer = nn.Linear(3, 3)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        for step in range(12):
            h, out = torch.randn(2, 3), torch.zeros(5, 2, 3)
            out[0] = h
            for t in range(1, 5):
                out[t] = h = layer(h).tanh() + out[t - 1].mean()
                h = h.flip(0) if (step, t) == (9, leaves_at) else h
            out[1:].square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            yield out, out.requires_grad, type(out.grad_fn).__name__, state_of(layer)
            with pytest.raises(RuntimeError, match="a second time"):
                out.sum().backward()

    assert compare(program)[0].followed >= 7


def test_the_watcher_takes_over_from_a_long_function_that_cannot_be_proved():
    def program():
        net, probe = classifier(), nn.Linear(4, 1)

        def epoch():
            first = probe(batch()[0]).sum().item()
            random.random()
            return first, [net.step(*batch()) for _ in range(20)]

        for _ in range(8):
            yield epoch()

    _, watcher = watchers_of(program)
    in_all = sum(it.followed + it.recorded + it.left for it in watcher.stretches.values())
    assert in_all + sum(step.skipper.skipped_calls for step in watcher.steps.values()) >= 150


def test_results_that_numpy_takes_in_the_middle_of_a_step():
    def program():
        net, kept = classifier(), []
        for step in range(16):
            x, y = batch()
            net.optimizer.zero_grad()
            logits = net.model(x)
            weights = logits.detach().softmax(-1) + 1
            before, array = weights * 2, weights.numpy()
            array *= step
            after = weights * 2
            array += 1
            kept += [array] * (step % 2)
            (nn.functional.cross_entropy(logits, y) + (logits * (before + after)).mean()).backward()
            net.optimizer.step()
        yield [torch.tensor(array) for array in kept], list(net.model.parameters())

    assert compare(program)[0].followed >= 8
