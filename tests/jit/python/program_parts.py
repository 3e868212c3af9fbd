"""The pieces of Python source that random programs are made of. programs.py fills in their {holes}.

In a step, `a`, `b` and `c` are always f64 tensors of [rows, 4], and `s` is a tensor of one number, so statements can
come in any order and any can be deleted. Nothing may magnify a rounding error: factors and stored values go through
tanh, thresholds are numbers that no computation hits, and ties are broken by `ramp`.
"""

# A program defines only the names that it uses. A definition may use those above it.
DEFINITIONS = {
    "ramp": "ramp = torch.tensor([0.0113, 0.0271, 0.0419, 0.0587], dtype=f64)",
    "w": "w = nn.Parameter(uniform(4, 4))",
    "bias": "bias = nn.Parameter(uniform(4))",
    "table": "table = nn.Parameter(uniform(4, 4))",
    "model": "model = nn.Sequential(nn.Linear(4, 4), {layer}).double()",
    "parameters": "parameters = [{parameters}]",
    "Descent": """class Descent(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, dict(lr=lr))

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    if not self.state[p]:
                        self.state[p].update(count=0, mean=torch.zeros_like(p))
                    state = self.state[p]
                    state["count"] += 1
                    state["mean"].lerp_(p.grad, 0.25)
                    p.sub_(state["mean"], alpha=group["lr"] / (1 - 0.75 ** state["count"]))""",
    "Decaying": """class Decaying(torch.optim.SGD):
    def step(self):
        self.param_groups[0]["lr"] *= 0.9
        super().step()""",
    "optimizer": "optimizer = {optimizer}",
    "scheduler": "scheduler = torch.optim.lr_scheduler.StepLR(optimizer, {period}, 0.5)",
    "buffer": "buffer = uniform(4)",
    "bank": "bank = uniform(4, 4)",
    "ticks": "ticks = torch.zeros((), dtype=torch.int64)",
    "source": "source = torch.Generator().manual_seed(7)",
    "scale": "scale = 0.75",
    "flag": "flag = False",
    "count": "count = 0",
    "factors": "factors = [0.5, -0.25]",
    "settings": "settings = dict(shift=0.25)",
    "activation": "activation = torch.tanh",
    "Box": "class Box:\n    damping = 0.5",
    "box": "box = Box()\nbox.gain, box.column, box.calls, box.hidden = 0.5, 2, 0, uniform(4)",
    "log": "log = []",
    "kept": "kept = []",
    "dice": "dice = random.Random(3)",
    "tick": """def counter(calls=0):
    def tick():
        nonlocal calls
        calls += 1
        return calls

    return tick
tick = counter()""",
    "array": "array = np.linspace(-0.5, 0.7, 4)",
    "shared": "shared = torch.from_numpy(array)",
    "window": "window = buffer.numpy()",
    "in_thread": """def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()""",
    "Scaled": """class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        context.save_for_backward(value)
        return value.sin()

    @staticmethod
    def backward(context, grad):
        log.append("backward")
        return grad * context.saved_tensors[0].cos() * box.gain""",
}

# The names that hold what a step can change.
STATE = ("w", "bias", "table", "model", "optimizer", "buffer", "bank", "ticks", "source", "scale", "count")
STATE += ("factors", "settings", "box", "log", "kept", "dice", "array")

# What may fill each hole.
HOLES = {
    "k": ["0", "1", "2", "3"],
    "period": ["1", "2", "5"],
    "constant": ["0.5", "-0.75", "1.25", "2", "-1"],
    "number": ["{constant}", "rate", "rate", "scale", "box.gain", "box.damping", "settings['shift']", "factors[-1]"],
    "index": ["{k}", "column", "box.column"],
    "unary": ["tanh", "sin", "cos", "sigmoid", "neg", "erf", "atan"],
    "vector": ["bias", "buffer", "box.hidden", "bank[{index}]"],
    "p": ["0.25", "0.5"],
    "layer": ["nn.Tanh()", "nn.GELU()", "nn.Dropout(0.25)", "nn.LayerNorm(4, 0.1)", "nn.BatchNorm1d(4, 0.1)"],
    "optimizer": [
        "torch.optim.SGD(parameters, 0.05)",
        "torch.optim.SGD(parameters, 0.05, momentum=0.5, weight_decay=0.1, foreach=True)",
        "torch.optim.Adam(parameters, 0.05, eps=0.01)",
        "torch.optim.AdamW(parameters, 0.05, eps=0.01, amsgrad=True)",
        "torch.optim.Adam(parameters, 0.05, eps=0.01, fused=True)",
        "torch.optim.RMSprop(parameters, 0.01, eps=0.01)",
        "torch.optim.Adagrad(parameters, 0.05, eps=0.01)",
        "Descent(parameters, 0.05)",
        "Decaying(parameters, 0.05)",
    ],
    "first": ["x @ w", "F.linear(x, w, bias)", "model(x)", "x * bias", "x + F.embedding(labels, table)"],
    "loss": [
        "({t} - {u}.tanh()).square().mean() + c.sin().mean()",
        "(c.tanh() * {t}.cos()).sum() + s.tanh()",
        "F.cross_entropy(c + {t}, labels)",
        "F.mse_loss(c.tanh(), y)",
    ],
    "result": [
        "s.detach()",
        "s.item()",
        "a, b, c, s",
        "(a + b + c + s).detach()",
        "c + s",
        "dict(rows=len(a), value=(a + b).detach(), column=c.detach()[:, 1])",
        "x, {t}.detach(), s.detach()",
        "None",
    ],
}

# Statements by kind. {t} is the tensor that one changes, and {u} and {v} are any.
# These only call torch and read Python's state.
PURE = {
    "pointwise": [
        "{t} = {t}.{unary}()",
        "{t} = {t} + {u} * {number}",
        "{t} = {t} * {u}.tanh()",
        "{t} = {t} / ({u}.square() + 1)",
        "{t} = torch.sub({t}, {vector}, alpha={number})",
        "{t} = torch.where({u} > 0.1237, {t}, {v} * 0.5)",
        "{t} = ({t} - 0.1237).relu()",
        "{t} = {t}.clamp(-0.6173, 0.7219)",
        "{t} = activation({t})",
        "for factor in factors:\n    {t} = {t} * factor + {u}.{unary}()",
    ],
    "reduction": [
        "s = s + {t}.mean()",
        "s = s + {t}.tanh().sum() / len({t})",
        "{t} = {t} - {u}.mean(0)",
        "{t} = {t} + ({u} + ramp).amax(1, keepdim=True).tanh()",
        "{t} = {t}.softmax(1)",
        "{t} = {t}.cumsum(1) / {t}.shape[0]",
        "{t} = {t} * s.tanh()",
    ],
    "product": [
        "{t} = {t}.tanh() @ w",
        "{t} = F.linear({t}.tanh(), w, bias)",
        "{t} = {t} @ bank.tanh().T",
        "{t} = {t}.tanh() @ ({u}.T @ {v}).mul(0.1).tanh()",
        "{t} = model({t})",
    ],
    "view": [
        "{t} = {u}",
        "{t} = {t}.flip(1)",
        "{t} = {t}.T.contiguous().T",
        "{t} = {t}.reshape(-1, 2, 2).transpose(1, 2).reshape(-1, 4)",
        "{t} = torch.cat([{t}[:, 2:], {u}[:, :2]], 1)",
        "{t} = torch.stack({t}.unbind(1)[::-1], 1)",
        "{t} = {t} + {u}[:1].expand_as({t})",
        "{t} = {t} + {u}.detach()",
    ],
    "write": [
        "{t} = {t}.clone()\n{t}[:, {index}] = {u}[:, {k}].tanh()",
        "{t} = {t} + 1\nview = {t}[:, 1:3]\nview.mul_({number})\ns = s + view.mean()",
        "{t} = {t} * 0.5\nview = {t}.T[{index}]\n{t}.add_({u}.tanh())\ns = s + view.mean()",
        "fresh = torch.empty_like({t})\nfresh[:, :2] = {t}[:, 2:]\nfresh[:, 2:] = {number}\n{t} = fresh",
        "{t} = {t}.clone().masked_fill_({u} > 0.1237, 0.5)",
        "y.detach()[:, {index}].mul_(0.5)",
        "y.detach().add_({u}.detach().tanh())",
        "buffer.lerp_({t}.detach().mean(0).tanh(), 0.25)",
        "bank[{index}] = {t}.detach()[0].tanh()",
        "bank.diagonal().mul_(0.5)",
        "ticks.add_(1)\n{t} = {t} + ticks % 3",
    ],
    "index": [
        "{t} = {t} + {u}[:, {index}, None]",
        "{t} = {t}[:, [2, 0, 0, 3]]",
        "{t} = {t} + table[labels]",
        "{t} = {t} + {u}.gather(1, labels[:, None])",
        "{t} = {t} + F.embedding(({u} + ramp).argmax(1), table)",
        "bank.index_add_(0, labels, {t}.detach().tanh(), alpha=0.125)",
        "s = s + {t}[{u} > 0.1237].tanh().sum()",
    ],
    "draw": [
        "{t} = F.dropout({t}, {p})",
        "{t} = {t} + torch.randn_like({t}) * 0.25",
        "{t} = {t} * torch.rand(4)",
        "{t} = {t} + torch.randint(3, (4,))",
        "{t} = {t}[:, torch.randperm(4)]",
        "{t} = {t} * torch.bernoulli({u}.detach().sigmoid())",
        "{t} = {t} + torch.rand(4, dtype=f64, generator=source)",
        "buffer.uniform_(-1, 1)",
        "torch.rand(3)",
    ],
    "no_grad": [
        "with torch.no_grad():\n    other = {u}.tanh() @ w\n{t} = {t} + other",
        "with torch.no_grad():\n    bank.lerp_(w, 0.25)",
        "with torch.set_grad_enabled(not flag):\n    other = {u} * bias\n{t} = {t} + other",
    ],
    "grad": [
        "leaf = {u}.detach().requires_grad_()\n{t} = {t} + torch.autograd.grad((leaf @ w).sin().mean(), leaf)[0]",
        "s = s + torch.autograd.grad(({u}.tanh() @ w).sin().mean(), w, create_graph=True)[0].square().sum()",
    ],
    "branch": [
        "if flag:\n    {t} = {t}.{unary}()",
        "if rate > 0.6:\n    {t} = {t} + {u}",
        "if len({t}) != 3:\n    {t} = {t} * 0.5",
        "if x is y:\n    {t} = -{t}",
        "if flag:\n    return {t}.detach()",
        "if flag:\n    raise KeyError('flag')",
    ],
}

# These also read values early, or change Python's state.
EFFECTS = {
    "read": [
        "{t} = {t} * math.tanh({u}.mean().item())",
        "if {u}.mean() > 0.1237:\n    {t} = {t}.{unary}()",
        "if {u}.isnan().any():\n    return None",
        "log.append({t}[0].tolist())",
        "{t} = {t} + {u}[:, int(labels[0]), None]",
        "ticks.add_(1)\nif ticks > {late}:\n    {t} = {t} * 0.5",
        "box.gain = math.tanh(float(s.detach()))",
    ],
    "effect": [
        "count += 1\n{t} = {t} + 1 / count",
        "count += 1\nif count > {late}:\n    {t} = {t}.{unary}()",
        "box.calls += 1\n{t} = {t} + {u}[:, box.calls % 4, None]",
        "if tick() == {late} + 1:\n    buffer.zero_()",
        "scale *= 0.9",
        "settings['shift'] = -settings['shift']",
        "factors.reverse()",
        "log.append(len(log))",
        "{t} = {t} * dice.random()",
        "torch.manual_seed({k})",
    ],
    "keep": [
        "kept.append({t}.detach())",
        "if flag:\n    kept.append({t})",
        "if tick() > {late}:\n    kept.append({t}.detach()[0])",
        "box.hidden = ({t}.detach().mean(0) + box.hidden).tanh()",
        "settings['last'] = {t}",
        "if kept:\n    {t} = {t} + kept[-1].detach().mean().tanh()",
    ],
}

# These reach tensors by ways that are not plain calls into torch.
INDIRECT = {
    "numpy": [
        "{t} = {t} + shared\narray[{index}] = math.cos(array.sum())",
        "array *= -0.9\n{t} = {t} + shared",
        "shared.copy_({t}.detach()[0].tanh())\nlog.append(array.tolist())",
        "{t} = {t} + buffer\nwindow[{k}] += 0.125\n{t} = {t} - buffer * 0.5",
        "buffer.mul_(0.9)\nlog.append(float(window.sum()))",
        "other = {u}.detach() * 2\nview = other.numpy()\n{t} = {t} + other\nview[0] = 0.5\n{t} = {t} - other",
        "other = {u}.detach() + 1\nview = other.numpy()\nother.mul_(0.5)\nlog.append(view.tolist())",
        "fresh = np.ones(4)\n{t} = {t} + torch.from_numpy(fresh)\nfresh[:] = 5",
        "{t} = {t} + bank[0]\nif flag:\n    bank.numpy()[0] *= 0.5",
    ],
    "thread": [
        "log.append(in_thread(lambda: {t}.sum().item()))",
        "{t} = in_thread(lambda: {t}.tanh())",
        "{t} = {t} + buffer\nin_thread(lambda: buffer.mul_(-0.9))\n{t} = {t} + buffer",
        "bank.mul_(0.9)\nlog.append(in_thread(bank.tolist))",
        "{t} = F.dropout({t}, {p})\n{t} = {t} + in_thread(lambda: torch.rand(4))",
        "{t} = {t} + bank[1]\nif flag:\n    in_thread(bank.neg_)",
    ],
    "hook": [
        "c = c + bias\nc.register_hook(lambda grad: grad * {number})",
        "c = c + bias\nc.register_hook(lambda grad: log.append(grad.sum().item()))",
        "c = c + bias\nc.retain_grad()\nkept.append(c)",
    ],
    "function": [
        "{t} = Scaled.apply({t})",
        "c = checkpoint(lambda value: F.dropout(value.tanh() @ w, {p}), c, use_reentrant=False)",
    ],
}

# The stages of training, in their order. A program takes one statement of each, or none.
TRAINING = {
    "zero_grad": ["optimizer.zero_grad()"] * 3 + ["optimizer.zero_grad(set_to_none=False)"],
    "backward": [
        *["s = {loss}\ns.backward()"] * 4,
        "s = {loss}\n(s * {number}).backward()",
        "s = {loss}\ns.backward(retain_graph=True)\nc.mean().backward()",
        "s = {loss}\nif s.item() < 1e6:\n    s.backward()",
    ],
    "clip": ["nn.utils.clip_grad_norm_(parameters, 0.3719)", "nn.utils.clip_grad_value_(parameters, 0.1237)"],
    "update": [
        *["optimizer.step()"] * 4,
        "if not flag:\n    optimizer.step()",
        "optimizer.step()\nscheduler.step()",
        "optimizer.param_groups[0]['lr'] = abs(rate) / 16\noptimizer.step()",
        "with torch.no_grad():\n    for p in parameters:\n        if p.grad is not None:\n"
        "            p -= rate / 16 * p.grad",
    ],
}

# What the caller does before a call, by the name that the step must use for it to matter.
CHANGES = {
    "x": [
        "y = x",
        "y = x.view_as(x)",
        "x, y = uniform(len(x) + 1, 4).unfold(0, len(x), 1).mT",
        "x, y, labels = batch(call % 5 + 1)",
        "x, y, labels = batch(5)",
        "x = x.T.contiguous().T",
        "x.requires_grad_()",
        "torch.rand(2)",
    ],
    "rate": ["rate = 0.6 + call / 32", "rate = 1", "rate = 0.0"],
    "column": ["column = call % 4", "column = -1"],
    "scale": ["scale = call / 8"],
    "flag": ["flag = True", "flag = not flag"],
    "factors": ["factors.append(0.5)", "factors[-1] = call / 16"],
    "settings": ["settings['shift'] = call / 16"],
    "activation": ["activation = torch.sin"],
    "box": ["box.gain = call / 8", "box.column = call % 4", "box.hidden = uniform(4)", "Box.damping = call / 8"],
    "buffer": ["buffer.neg_()", "buffer = uniform(4)", "buffer = bank[1]", "buffer.numpy()[0] = 0.25"],
    "bank": ["bank.data = uniform(4, 4)", "x, y, labels = batch(3)\ny = bank[:3]"],
    "array": ["array[1] = call / 8"],
    "w": ["w.data.mul_(0.5)", "w.grad = None", "kept.append(w.grad)", "w.register_hook(lambda grad: grad * 0.5)"],
    "bias": ["bias.requires_grad_(False)", "bias.grad = uniform(4)"],
    "model": [
        "model.eval()",
        "model.train(not model.training)",
        "model[1] = nn.Sigmoid()",
        "model.register_forward_hook(lambda module, inputs, output: output * 0.5)",
    ],
    "optimizer": [
        "optimizer.param_groups[0]['lr'] = 0.1 / (call + 1)",
        "optimizer.state.clear()",
        "optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))",
        "optimizer.register_step_post_hook(lambda *_: log.append('stepped'))",
    ],
}
BAD_INDICES = {"labels": ["labels[-1] = 9"], "column": ["column = 7"]}

# What the caller does with the result `a, b, c, s`.
USES = {
    "differentiate": [
        "result[2].sin().sum().backward()",
        "kept.append(torch.autograd.grad(result[2].sum() + result[3], parameters[0], allow_unused=True))",
    ],
    "keep": ["kept.append(result)"],
    "overwrite": ["result[0].detach().mul_(0.5)"],
}
