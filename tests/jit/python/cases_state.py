"""Python state that a step reads or writes. test_cases.py runs them."""

import collections
import enum
import functools
import itertools
import logging
import sys
import threading
import types

import torch
from case_support import Box, X, around, linear, meanwhile, operator_name, repeat, trainer
from torch import nn
from torch.jit._script import script  # PyTorch 2.16 has no public name for it

# The identity of an argument


def case_state_keyed_by_the_tensor_argument(compile):
    weights = [nn.Parameter(torch.zeros(3)) for _ in range(3)]
    momentum = {w: torch.zeros(3) for w in weights}

    @torch.no_grad()
    def update(w, grad):
        w.sub_(momentum[w].mul_(0.9).add_(grad))

    update = compile(update)
    for w in weights:
        update(w, X[0])
    return weights, list(momentum.values())


def case_table_keyed_by_an_object_argument(compile):
    tasks = [Box() for _ in range(4)]
    weights = {task: float(i) for i, task in enumerate(tasks)}
    step = compile(lambda x, task: x.abs().sum() * weights[task])
    return [step(X, task) for task in tasks]


def case_object_argument_compared_by_identity(compile):
    first, second, main = Box(), Box(), Box()
    step = compile(lambda x, task: x * 2 if task is main else x + 0)
    return [step(X, task) for task in (first, second, main)]


# Containers, counters and other threads


def case_dict_drops_its_oldest_entry(compile):
    bank = {0: X, 1: X + 1, 2: X + 2}

    def step(x, key):
        oldest = bank.pop(next(iter(bank)))
        bank[key] = x * 10
        return oldest + 0

    step = compile(step)
    return [step(X, key) for key in (3, 4, 5)]


def case_hook_that_removes_itself(compile):
    model = linear()

    def once(module, inputs, output):
        handle.remove()
        return output * 2

    handle = model.register_forward_hook(once)
    model.register_forward_hook(lambda module, inputs, output: output + 1)
    return repeat(compile(lambda x: model(x).detach()), X)


def case_class_counter_made_on_first_use(compile):
    class Layer:
        pass

    def step(x):
        Layer.calls = getattr(Layer, "calls", 0) + 1
        return x * Layer.calls

    step = compile(step)
    return [step(X) for _ in range(3)]


def case_flag_set_by_another_thread_during_the_first_call(compile):
    owner = Box(scale=2.0, save_now=False)

    def step(x):
        pause()
        return x * owner.scale

    compiled, saves = compile(step), 0
    with meanwhile(lambda: setattr(owner, "save_now", True)) as pause:
        for _ in range(3):
            compiled(X)
            saves, owner.save_now = saves + owner.save_now, False
    return saves


def case_custom_operator_runs_once_a_call(compile):
    log = []
    note = torch.library.custom_op(
        operator_name("note"), lambda x: log.append(len(x)), mutates_args=(), schema="(Tensor x) -> ()"
    )
    repeat(compile(lambda x: note(x * 2)), X)
    return log


# Stores


def case_first_store_into_a_config_module(compile):
    shared = types.ModuleType("my_shared")

    def step(x):
        shared.last = x.sum()

    step = compile(step)
    for shift in range(3):
        step(X + shift)
    return shared.last


def case_counter_on_the_decorated_function(compile):
    @compile
    def step(x):
        step.calls += 1
        return x * step.calls

    step.calls = 0
    return [step(X) for _ in range(4)]


def case_reset_through_setattr(compile):
    meters, names = Box(hits=0), ("hits",)

    def step(x):
        for name in names:
            setattr(meters, name, 0)
        return x * 2

    around(compile(step), lambda: vars(meters).update(hits=5))
    return meters.hits


# State that changes between calls


def case_scripted_model_put_in_eval_mode(compile):
    model = script(nn.Sequential(linear(), nn.BatchNorm1d(2)))
    return around(compile(lambda x: model(x).detach()), model.eval)


def case_graph_module_edited_and_recompiled(compile):
    model = torch.fx.symbolic_trace(lambda x: torch.relu(x))

    def edit():
        next(node for node in model.graph.nodes if node.target is torch.relu).target = torch.tanh
        model.recompile()

    return around(compile(lambda x: model(x)), edit)


def case_cached_tensor_after_cache_clear(compile):
    box = Box(width=1.0)
    table = functools.cache(lambda: torch.full((3,), box.width))
    table()

    def change():
        box.width = 2.0
        table.cache_clear()

    return around(compile(lambda x: x * table()), change)


def case_thread_local_setting(compile):
    local = threading.local()
    local.scale = 1.0
    return around(compile(lambda x: x * local.scale), lambda: setattr(local, "scale", 2.0))


def case_stored_values_view_of_a_dict(compile):
    weights = {"a": 1.0}
    values = weights.values()
    return around(compile(lambda x: x * sum(values)), lambda: weights.update(a=2.0))


def case_modules_as_keys_of_a_dict(compile):
    loss = nn.HuberLoss(delta=1.0)
    weights = {loss: 0.5}
    step = compile(lambda x: sum(weight * f(x, -x) for f, weight in weights.items()))
    return around(step, lambda: setattr(loss, "delta", 0.1))


def case_ordered_dict_reordered(compile):
    layers = collections.OrderedDict(a=torch.exp, b=torch.neg)
    step = compile(lambda x: functools.reduce(lambda x, f: f(x), layers.values(), x))
    return around(step, lambda: layers.move_to_end("a"))


def case_global_read_through_globals(compile):
    globals()["SCALE"] = 1.0
    try:
        return around(compile(lambda x: x * globals().get("SCALE", 1.0)), lambda: globals().update(SCALE=2.0))
    finally:
        del globals()["SCALE"]


def case_config_module_read_by_computed_name(compile):
    config, name = types.ModuleType("my_config"), "beta"
    config.beta = 1.0
    return around(compile(lambda x: x * getattr(config, name)), lambda: vars(config).update({name: 2.0}))


def case_relative_import_inside_the_step(compile):
    package, config = types.ModuleType("my_package"), types.ModuleType("my_package.config")
    package.__path__, config.SCALE = [], 1.0
    scope = {"__package__": "my_package", "__name__": "my_package.train"}
    exec("def step(x):\n    from .config import SCALE\n    return x * SCALE", scope)
    sys.modules.update({"my_package": package, "my_package.config": config})
    try:
        return around(compile(scope["step"]), lambda: setattr(config, "SCALE", 2.0))
    finally:
        del sys.modules["my_package"], sys.modules["my_package.config"]


def case_setting_on_the_decorated_function(compile):
    @compile
    def step(x):
        return x * step.scale

    step.scale = 1.0
    return around(step, lambda: setattr(step, "scale", 2.0))


def case_code_replaced_as_by_autoreload(compile):
    def activation(x):
        return x.relu()

    step = compile(lambda x: activation(x))
    return around(step, lambda: setattr(activation, "__code__", (lambda x: x.tanh()).__code__))


def case_enum_member_with_a_setting(compile):
    class Task(enum.Enum):
        A = 1

    Task.A.weight = 1.0
    return around(compile(lambda x: x * Task.A.weight), lambda: setattr(Task.A, "weight", 2.0))


def case_log_level_turns_on_a_metric(compile):
    logger = logging.Logger("train", logging.INFO)
    step = compile(lambda x: {"norm": x.norm()} if logger.level <= logging.DEBUG else {})
    return around(step, lambda: logger.setLevel(logging.DEBUG))


def case_hook_on_the_gradient_accumulator(compile):
    model = linear()
    step = compile(trainer(model, torch.optim.SGD(model.parameters(), lr=0.1)))
    node = torch.autograd.graph.get_gradient_edge(model.weight).node
    return around(step, lambda: node.register_prehook(lambda grads: (grads[0] * 0,)))


def case_version_of_a_weight(compile):
    weight = torch.ones(3)
    cache = Box(version=-1, value=None)

    def step(x):
        if cache.version != weight._version:
            cache.version, cache.value = weight._version, weight * 2
        return x * cache.value

    return around(compile(step), lambda: weight.add_(1))


def case_bound_next_of_an_iterator(compile):
    count = itertools.count(1).__next__
    step = compile(lambda x: x * count())
    return [step(X) for _ in range(3)]


def case_padding_of_an_encoder_in_eval_mode(compile):
    torch.manual_seed(0)
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    pooled = compile(torch.no_grad()(lambda x, padding: model(x, src_key_padding_mask=padding).mean(1)))
    return [pooled(X.reshape(1, 3, 4).sin(), torch.tensor([[False, False, True]])) for _ in range(3)]
