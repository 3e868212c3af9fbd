"""The steps of workloads.py at the same sizes, written the way a JAX user would.

Weights and data are drawn separately, so these compare time, not values.
`python workloads_jax.py NAME` prints one JSON line: first-call seconds and median step seconds.
"""

import itertools
import json
import statistics
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return jnp.asarray(rng.standard_normal(shape, np.float32) * scale)


def integers(limit, *shape):
    return jnp.asarray(rng.integers(limit, size=shape, dtype=np.int32))


def layers(*widths):
    return [(normal(i, o, scale=i**-0.5), normal(o, scale=0.01)) for i, o in itertools.pairwise(widths)]


def apply(stack, x, activation=jax.nn.relu):
    for weight, bias in stack[:-1]:
        x = activation(x @ weight + bias)
    return x @ stack[-1][0] + stack[-1][1]


def cross_entropy(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def affine(width):
    return jnp.ones(width), jnp.zeros(width)


def normalize(p, x, axes):
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5) * p[0] + p[1]


def tiny():
    return layers(5, 5), optax.sgd(1e-4), lambda p, x: jax.nn.relu(apply(p, x)).sum(), (normal(3, 5),)


def ppo():
    def loss(p, state, action, old_logp, advantage, target):
        logp = jax.nn.log_softmax(apply(p[0], state, jnp.tanh))
        ratio = jnp.exp(jnp.take_along_axis(logp, action[:, None], 1)[:, 0] - old_logp)
        advantage = (advantage - advantage.mean()) / (advantage.std(ddof=1) + 1e-8)
        policy = jnp.maximum(-advantage * ratio, -advantage * ratio.clip(0.8, 1.2)).mean()
        entropy = -(jnp.exp(logp) * logp).sum(-1).mean()
        return policy - 0.01 * entropy + 0.5 * jnp.square(apply(p[1], state, jnp.tanh)[:, 0] - target).mean()

    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-4, eps=1e-5))
    batch = normal(64, 17), integers(6, 64), jnp.full(64, -1.8), normal(64), normal(64)
    return [layers(17, 64, 64, 6), layers(17, 64, 64, 1)], optimizer, loss, batch


def pinn():
    def loss(p, points):
        def field(x):
            return apply(p, x, jnp.tanh)[:, 0]

        slope = jax.grad(lambda x: field(x).sum())
        u, du, ddu = field(points), slope(points), jax.grad(lambda x: slope(x)[:, 0].sum())(points)
        residual = du[:, 1] + u * du[:, 0] - 0.01 * ddu[:, 0]
        return jnp.square(residual).mean() + jnp.square(u + jnp.sin(jnp.pi * points[:, 0])).mean()

    return layers(2, 64, 64, 64, 1), optax.adam(1e-3), loss, (normal(1024, 2, scale=0.5),)


def mlp():
    batch = normal(128, 784), integers(10, 128)
    return layers(784, 512, 256, 10), optax.adam(1e-3), lambda p, x, y: cross_entropy(apply(p, x), y), batch


def lstm():
    def loss(p, x, y):
        def cell(state, frame):
            i, f, g, o = jnp.split(apply(p[0], frame) + apply(p[1], state[0]), 4, 1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        (h, _), _ = jax.lax.scan(cell, (jnp.zeros((32, 128)),) * 2, x)
        return cross_entropy(apply(p[2], h), y)

    params = [layers(64, 512), layers(128, 512), layers(128, 10)]
    return params, optax.rmsprop(1e-3), loss, (normal(32, 32, 64), integers(10, 32))


def recsys():
    def loss(p, dense, ids, clicked):
        base = apply(p[1], dense)
        vectors = jnp.stack([base] + [table[ids[:, i]] for i, table in enumerate(p[0])], 1)
        pairs = (vectors @ vectors.transpose(0, 2, 1)).reshape(512, -1)
        return optax.sigmoid_binary_cross_entropy(apply(p[2], jnp.concatenate([base, pairs], 1))[:, 0], clicked).mean()

    params = [[normal(10_000, 32) for _ in range(8)], layers(13, 64, 32), layers(113, 256, 64, 1)]
    return params, optax.adagrad(1e-2), loss, (normal(512, 13), integers(10_000, 512, 8), integers(2, 512) * 1.0)


def resnet():
    def kernel(size, i, o):
        return normal(size, size, i, o, scale=(size * size * i) ** -0.5)

    def conv(w, x, stride=1):
        padding = [(w.shape[0] // 2,) * 2] * 2
        return jax.lax.conv_general_dilated(x, w, (stride,) * 2, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))

    def loss(p, x, y):
        x = jax.nn.relu(normalize(p[1], conv(p[0], x), (0, 1, 2)))
        for w1, n1, w2, n2, skip in p[2]:
            stride = 1 if skip is None else 2
            h = jax.nn.relu(normalize(n1, conv(w1, x, stride), (0, 1, 2)))
            x = jax.nn.relu(normalize(n2, conv(w2, h), (0, 1, 2)) + (x if skip is None else conv(skip, x, stride)))
        return cross_entropy(apply(p[3], x.mean((1, 2))), y)

    blocks = [
        (kernel(3, i, o), affine(o), kernel(3, o, o), affine(o), None if i == o else kernel(1, i, o))
        for i, o in ((32, 32), (32, 64), (64, 128))
    ]
    optimizer = optax.chain(optax.add_decayed_weights(5e-4), optax.sgd(0.01, 0.9))
    return (
        [kernel(3, 3, 32), affine(32), blocks, layers(128, 10)],
        optimizer,
        loss,
        (normal(32, 32, 32, 3), integers(10, 32)),
    )


def gpt():
    def loss(p, ids, targets):
        x = p[0][ids] + p[1]
        for norm1, qkv, out, norm2, feed in p[2]:
            q, k, v = jnp.moveaxis(apply(qkv, normalize(norm1, x, -1)).reshape(8, 128, 3, 4, 64), 2, 0)
            x = x + apply(out, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
            x = x + apply(feed, normalize(norm2, x, -1), lambda h: jax.nn.gelu(h, approximate=False))
        return cross_entropy(normalize(p[3], x, -1) @ p[4], targets)

    blocks = [(affine(256), layers(256, 768), layers(256, 256), affine(256), layers(256, 1024, 256)) for _ in range(4)]
    params = [normal(4096, 256), normal(128, 256), blocks, affine(256), normal(256, 4096, scale=1 / 16)]
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-4))
    return params, optimizer, loss, (integers(4096, 8, 128), integers(4096, 8, 128))


def measure(name, seconds=2.0):
    builders = {build.__name__: build for build in (tiny, ppo, pinn, mlp, lstm, recsys, resnet, gpt)}
    params, optimizer, loss, batch = builders[name]()

    def step(params, state, *batch):
        value, grads = jax.value_and_grad(loss)(params, *batch)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, value

    step = jax.jit(step, donate_argnums=(0, 1))
    state, times = optimizer.init(params), []
    while len(times) < 10 or sum(times[1:]) < seconds:
        start = time.perf_counter()
        params, state, value = step(params, state, *batch)
        value.block_until_ready()
        times.append(time.perf_counter() - start)
    return {"first": times[0], "step": statistics.median(times[3:])}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
