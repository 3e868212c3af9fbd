"""A saved graph, run by the command line, does what the step does in eager mode."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import stepjit
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from support import assert_same, batch, classifier, frozen, refused, state_of

BUILD = Path(os.environ.get("STEPJIT_BUILD_DIR", Path(__file__).parents[3] / "build"))


def run(graph, *options, **inputs):
    """Gives the results, and all that the graph has written."""
    folder = graph.parent
    save_file({name: torch.as_tensor(it).detach() for name, it in inputs.items()}, folder / "inputs.safetensors")
    options += ("--inputs", folder / "inputs.safetensors") * bool(inputs)
    command = [BUILD / "bin/stepjit", "run", graph, "--outputs", folder / "outputs.safetensors", *options]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")
    return {name: tensor.clone() for name, tensor in load_file(folder / "outputs.safetensors").items()}


def test_training_goes_on_from_the_command_line(tmp_path):
    net, graph = classifier(torch.optim.Adam, lambda: torch.nn.BatchNorm1d(8), eps=1e-3), tmp_path / "step.fx"
    step, size = stepjit.jit(net.step, net.model, net.optimizer), stepjit.Dim("batch", min=2)
    for _ in range(3):
        net.step(*batch())
    before = frozen(state_of(net.model, net.optimizer))
    step.save_graph(graph, *batch(), dynamic={"x": {0: size}, "y": {0: size}})
    assert_same(frozen(state_of(net.model, net.optimizer)), before)

    state = {}
    for rows, settings in ((6, {}), (9, {"lr": 0.2}), (4, {"lr": 0.01})):
        x, y = batch(rows)
        net.optimizer.param_groups[0].update(settings)
        state = run(graph, x=x, y=y, **settings, **state)
        assert_same(state.pop("output0"), net.step(x, y))
        assert_same({name: state[name] for name in net.model.state_dict()}, dict(net.model.state_dict()))
    assert state["optimizer_0_weight_step"] == 6
    assert run(graph)["optimizer_0_weight_step"] == 4  # with a batch that is made up


def test_the_text_holds_no_value_that_changes_and_no_address(tmp_path):
    def text_after(calls, lr):
        net = classifier(torch.optim.AdamW, lr=lr)
        for _ in range(calls):
            net.step(*batch())
        stepjit.jit(net.step, net.model, net.optimizer).save_graph(tmp_path / "step.fx", *batch())
        return (tmp_path / "step.fx").read_text()

    text = text_after(1, 0.1)
    assert text == text_after(5, 0.003) and not re.search(r"\d{9}|0x", text)
    inputs = re.findall(r'(\w+): "', re.search(r"def forward.*", text)[0])
    assert {"x", "y", "lr", "beta1", "weight_decay", "optimizer_2_bias_step"} <= set(inputs)


def test_numbers_captured_tensors_and_random_numbers(tmp_path):
    offset, graph = torch.randn(1000), tmp_path / "f.fx"
    stepjit.jit(lambda x, scale: F.dropout(x * scale + offset)).save_graph(graph, torch.ones(1000), 3.0)
    x = torch.randn(1000)
    first, second = run(graph, x=x)["output0"], run(graph, "--seed", "1", x=x, scale=0.5)["output0"]
    for result, scale in ((first, 3.0), (second, 0.5)):
        assert 400 < result.count_nonzero() < 600
        assert_same(result, 2 * (x * scale + offset) * (result != 0))
    assert not torch.equal(first != 0, second != 0)


def test_a_number_is_stored_even_if_there_are_no_constants(tmp_path):
    stepjit.jit(lambda x, scale: x * scale).save_graph(tmp_path / "f.fx", torch.ones(2), 3.0)
    assert run(tmp_path / "f.fx", x=torch.ones(2))["output0"].tolist() == [3, 3]


def test_a_size_may_depend_on_data(tmp_path):
    stepjit.jit(lambda x: x[x > 0].sum() / (x[x < 0].size(0) + 1)).save_graph(tmp_path / "f.fx", torch.arange(-2.0, 2))
    assert run(tmp_path / "f.fx", x=torch.tensor([1.0, 2, -1, 3]))["output0"].item() == 3


def test_work_that_only_pytorch_can_do_is_refused_and_leaves_no_file(tmp_path):
    with refused("matrix_exp", line="x.matrix_exp()"):
        stepjit.jit(lambda x: x.matrix_exp()).save_graph(tmp_path / "f.fx", torch.ones(3, 3))
    with pytest.raises(stepjit.Error, match="missing"):
        stepjit.jit(lambda x: -x).save_graph(tmp_path / "missing/f.fx", torch.ones(3))
    assert not list(tmp_path.iterdir())
