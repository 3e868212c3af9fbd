"""The CTC loss, whose lengths change from batch to batch."""

import pytest
import stepjit
import torch
import torch.nn.functional as F
from exporting import Exported
from support import compare

pytestmark = pytest.mark.filterwarnings("error::stepjit.FallbackWarning")

FRAMES, BATCH, CLASSES, LONGEST = 50, 5, 7, 20


def batch(form, longest=LONGEST):
    logits = torch.randn(FRAMES, BATCH, CLASSES, dtype=torch.float64, requires_grad=True)
    frames, labels = torch.randint(40, FRAMES + 1, (BATCH,)), torch.randint(2, longest + 1, (BATCH,))
    targets = torch.randint(1, CLASSES, (BATCH, LONGEST))
    if "row" in form:
        targets = targets[torch.arange(LONGEST) < labels[:, None]]
    if "lists" in form:
        frames, labels = frames.tolist(), labels.tolist()
    return logits, targets, frames, labels


def loss_and_gradient(logits, *operands, **options):
    loss = F.ctc_loss(logits.log_softmax(2), *operands, **options)
    return loss.detach(), torch.autograd.grad(loss.square().sum(), logits)


def test_padded_batches_share_their_code_and_their_recording():
    def scenario(jit):
        step = jit(loss_and_gradient)
        for longest in range(5, LONGEST):
            yield step(*batch("padded", longest))

    compare(scenario, compiles=2, recordings=3)


@pytest.mark.parametrize("form", ["lists", "row", "row and lists"])
def test_other_forms_share_their_code(form):
    def scenario(jit):
        step = jit(loss_and_gradient)
        for _ in range(16):
            yield step(*batch(form), reduction="none")

    compare(scenario, compiles=4)


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_a_target_that_its_frames_cannot_hold(zero_infinity):
    def scenario(jit):
        logits, targets, frames, labels = batch("padded")
        frames[:3], labels[:3] = torch.tensor([1, 0, 0]), torch.tensor([2, 0, 1])
        yield jit(loss_and_gradient)(logits, targets, frames, labels, reduction="none", zero_infinity=zero_infinity)

    compare(scenario)


def test_pytorch_can_run_the_backward_pass_of_a_compiled_loss():
    def scenario(jit):
        logits, *operands = batch("padded", 9)
        loss = jit(lambda x: F.ctc_loss(x.log_softmax(2), *operands))(logits)
        yield torch.autograd.grad(loss, logits)

    compare(scenario)


@pytest.mark.parametrize(("position", "message"), [(2, "input_lengths"), (3, "size at least")])
def test_a_length_beyond_its_tensor_raises_as_in_eager_mode(position, message):
    step = stepjit.jit(loss_and_gradient)
    for _ in range(4):
        step(*batch("padded"))
    operands = batch("padded")
    operands[position][1] = FRAMES + 1
    with pytest.raises(RuntimeError, match=message):
        step(*operands)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_an_exported_step_takes_other_lengths(tmp_path, is_dynamic):
    def step(logits, targets, frames, labels):
        return loss_and_gradient(logits.detach().requires_grad_(), targets, frames, labels)[1][0]

    def operands():
        logits, *others = batch("padded")
        return dict(zip(("logits", "targets", "frames", "labels"), (logits.detach(), *others), strict=True))

    options = {"dynamic": {"logits": {0: stepjit.Dim("time", min=2, max=99)}}} if is_dynamic else {}
    exported = Exported(stepjit.jit(step), tmp_path, *operands().values(), results=["gradient"], **options)
    given, gradient = operands(), torch.empty(FRAMES, BATCH, CLASSES, dtype=torch.float64)
    exported(**given, gradient=gradient, **({"time": FRAMES} if is_dynamic else {}))
    torch.testing.assert_close(gradient, step(**given))
