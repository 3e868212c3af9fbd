"""Each way in which a change to Python's objects could make skipped Python stale is noticed."""

import abc
import collections
import contextvars
import dataclasses
import enum
import functools
import itertools
import math
import sys
import types
import weakref

import pytest
import torch
from case_support import Box
from skipping_support import against_eager, assert_noticed, assign, examples, put, skipped

CHANGES = {}
example = examples(CHANGES)


def in_scope(source, **scope):
    exec(source, scope)
    return scope


# Variables and functions


@example
def global_variable():
    scope = in_scope("def f(x): return x * scale", scale=2)
    return scope["f"], put(scope, "scale", 3)


@example
def builtin_that_becomes_shadowed():
    scope = in_scope("def f(x): return abs(x)")
    return scope["f"], put(scope, "abs", torch.neg)


@example
def inlined_builtin_that_becomes_shadowed():
    scope = in_scope("def f(x): return x * any(n > 1 for n in (1, 2))")
    return scope["f"], put(scope, "any", all)


@example
def list_under_a_generator_expression():
    scales = [2, 3]
    return lambda x: sum(x * scale for scale in scales), lambda: scales.append(4)


@example
def integer_that_only_some_pythons_share():
    box = Box(scale=int("1000"))
    return lambda x: x * 1000 + x * box.scale, assign(box, "scale", 999)


@example
def exit_of_a_context_that_swallows():
    class Quiet:
        __enter__ = lambda self: None  # noqa: E731
        __exit__ = lambda self, *error: box.update(scale=2) or True  # noqa: E731

    def f(x):
        with Quiet():
            raise KeyError
        return x * box["scale"]

    box = {}
    return f, assign(Quiet, "__exit__", lambda self, *error: box.update(scale=3) or True)


@example
def cell():
    scale = 2.0
    f = lambda x: x ** int(scale)  # noqa: E731
    return f, assign(f.__closure__[0], "cell_contents", 3.0)


@example
def code():
    inner = lambda x: x.relu()  # noqa: E731
    return lambda x: inner(x), assign(inner, "__code__", (lambda x: x.tanh()).__code__)


@example
def defaults():
    inner = lambda x, scale=2: x * scale  # noqa: E731
    return lambda x: inner(x), assign(inner, "__defaults__", (3,))


@example
def keyword_default():
    inner = lambda x, *, scale=2: x * scale  # noqa: E731
    return lambda x: inner(x), put(inner.__kwdefaults__, "scale", 3)


@example
def mutable_default():
    inner = lambda x, scales=[2]: x * scales[0]  # noqa: E731
    return lambda x: inner(x), put(inner.__defaults__[0], 0, 3)


@example
def attribute_of_a_function():
    inner = lambda x: x * inner.scale  # noqa: E731
    inner.scale = 2
    return inner, assign(inner, "scale", 3)


@example
def keyword_of_a_partial():
    clamp = functools.partial(torch.clamp, max=0)
    return lambda x: clamp(x), put(clamp.keywords, "max", 1)


@example
def imported_name():
    module = sys.modules["skipping_example"] = types.ModuleType("skipping_example")
    module.scale = 2
    return in_scope("def f(x):\n from skipping_example import scale\n return x * scale")["f"], assign(
        module, "scale", 3
    )


@example
def read_in_a_generator():
    box = Box(scale=2)

    def scales():
        yield 1
        yield from (box.scale,)

    return lambda x: x * sum(scales()), assign(box, "scale", 3)


# Attributes and classes


@example
def attribute_that_appears():
    box = Box()
    return lambda x: x * getattr(box, "scale", 2), assign(box, "scale", 3)


@example
def attribute_that_goes():
    box = Box(scale=3)

    def f(x):
        try:
            return x * box.scale
        except AttributeError:
            return x

    return f, lambda: delattr(box, "scale")


@example
def attribute_that_is_set_often():
    """Python specialises the store, and then writes past the instance's dict."""

    class Settings:
        def set(self, value):
            self.scale = value

    settings = Settings()
    settings.set(2)
    return lambda x: x * settings.scale, lambda: [settings.set(value) for value in range(200)]


@example
def number_at_the_address_of_an_equal_one():
    box, texts = Box(power=float("2")), iter(("2", "5", "3"))
    step = lambda x: x.abs() ** math.floor(box.power) * float(str(box.power))  # noqa: E731
    return (
        step,
        lambda: setattr(box, "power", float(next(texts))),
        lambda: [setattr(box, "power", float(t)) for t in texts],
    )


@example
def whole_namespace():
    box = Box(scale=2)
    return lambda x: x * box.scale, assign(box, "__dict__", {"scale": 3})


@example
def slot():
    box = dataclasses.make_dataclass("Slotted", ["scale"], slots=True)(2)
    return lambda x: x * box.scale, assign(box, "scale", 3)


@example
def attribute_of_a_base_class():
    base = type("Base", (), {"scale": 2})
    box = type("Derived", (base,), {})()
    return lambda x: x * box.scale, assign(base, "scale", 3)


@example
def class_of_an_instance():
    box = type("Two", (), {"scale": 2})()
    return lambda x: x * box.scale, assign(box, "__class__", type("Three", (), {"scale": 3}))


@example
def property_that_comes_to_hide_an_attribute():
    box = type("Own", (Box,), {})(scale=2)
    return lambda x: x * box.scale, assign(type(box), "scale", property(lambda self: 3))


@example
def state_of_a_descriptor():
    class Setting:
        value = 2

        def __get__(self, instance, owner):
            return self.value

    box = type("Own", (), {"scale": (setting := Setting())})()
    return lambda x: x * box.scale, assign(setting, "value", 3)


@example
def method_that_super_finds():
    class Base:
        def scale(self):
            return 2

    class Derived(Base):
        def scale(self):
            return super().scale() + 1

    return lambda x: x * Derived().scale(), assign(Base, "scale", lambda self: 5)


@example
def special_method_that_appears():
    box = type("Own", (), {})()
    return lambda x: x if box else -x, assign(type(box), "__len__", lambda self: 0)


@example
def length_that_python_gives_to_c():
    box = type("Own", (Box,), {"__len__": lambda self: self.length})(length=int("1000"))
    return lambda x: x * len(box), assign(box, "length", 2000)


@example
def abstract_class_that_gains_a_member():
    kind, box = abc.ABCMeta("Kind", (), {}), Box()
    return lambda x: x if isinstance(box, kind) else -x, lambda: kind.register(Box)


@example
def member_of_an_enum():
    mode = enum.Enum("Mode", "A B")
    box = Box(mode=mode.A)
    return lambda x: x * {mode.A: 2, mode.B: 3}[box.mode], assign(box, "mode", mode.B)


@example
def namespace_that_is_compared():
    settings = types.SimpleNamespace(on=True)
    return lambda x: x * (settings == types.SimpleNamespace(on=True)), assign(settings, "on", False)


@example
def context_variable():
    scale = contextvars.ContextVar("scale", default=2)
    return lambda x: x * scale.get(), lambda: scale.set(3)


@example
def object_behind_a_weak_reference():
    owners = [Box(scale=2), Box(scale=3)]
    box = Box(reference=weakref.ref(owners[0]))
    return lambda x: x * len([*owners]) * box.reference().scale, assign(box, "reference", weakref.ref(owners[1]))


# Containers


def list_example(name, use, change):
    def make():
        items = [1.0, 2.0]
        return lambda x: x * use(items), lambda: change(items)

    CHANGES[f"list_{name}"] = make


list_example("item", lambda items: items[0], lambda items: items.reverse())
list_example("last", lambda items: items[-1], lambda items: items.append(3.0))
list_example("slice", lambda items: sum(items[1:]), lambda items: items.append(3.0))
list_example("length", len, lambda items: items.append(3.0))
list_example("truth", lambda items: 2 if items else 3, list.clear)
list_example("maximum", max, lambda items: items.__setitem__(0, 5.0))
list_example("membership", lambda items: 2.0 in items, lambda items: items.__setitem__(1, 5.0))
list_example("unpacking", lambda items: math.hypot(*items), lambda items: items.__setitem__(1, 5.0))
list_example("zipped", lambda items: max(zip(items, items, strict=True))[0], lambda items: items.__setitem__(1, 5.0))
list_example("sorted", lambda items: sorted((1, 0), key=lambda i: items[i])[0], lambda items: items.__setitem__(0, 5.0))
list_example("text", lambda items: len(f"{items}"), lambda items: items.__setitem__(0, 1.25))
list_example("tensor", lambda items: torch.tensor(items).sum(), lambda items: items.__setitem__(0, 5.0))
list_example("generated", lambda items: sum(item for item in items), lambda items: items.__setitem__(0, 5.0))


@example
def list_within_a_tuple():
    nested = ([],)
    return lambda x: x * any(part for part in nested), lambda: nested[0].append(0)


@example
def list_that_a_filter_tests():
    lists = {"a": [], "b": [0]}

    def f(x):
        for key in filter(lambda key: lists[key], "ab"):
            return x * ord(key)

    return f, lambda: lists["a"].append(0)


@example
def list_in_a_chain():
    lists = [[1], [2]]
    return lambda x: x * len([*itertools.chain.from_iterable(lists)]), lambda: lists[0].append(0)


@example
def key_that_appears():
    table = {}
    return lambda x: x * table.get("scale", 2), put(table, "scale", 3)


@example
def order_of_a_dict():
    table = {"a": 2, "b": 3}
    return lambda x: x * next(iter(table.values())), lambda: table.update(a=table.pop("a"))


@example
def order_of_an_ordered_dict():
    table = collections.OrderedDict(a=2, b=3)
    return lambda x: x * next(iter(table.values())), lambda: table.move_to_end("a")


@example
def order_of_attributes():
    box = Box(a=2, b=3)
    return lambda x: x * next(iter(vars(box).values())), lambda: setattr(box, "a", vars(box).pop("a"))


@example
def keywords_from_a_dict():
    options = {"dim": 0}
    return lambda x: x.softmax(**options), put(options, "dim", 1)


@example
def member_of_a_set():
    names = {"a"}
    return lambda x: x * ("b" in names), lambda: (names.clear(), names.add("b"))


@example
def two_places_that_held_one_object():
    first = Box(scale=2)
    pair = [first, first]
    return lambda x: x * pair[0].scale + pair[1].scale, put(pair, 1, Box(scale=3))


# Numbers


@example
def number_that_decides_a_branch():
    box = Box(scale=float("2"))
    return lambda x: x * box.scale if box.scale > 1 else -x, assign(box, "scale", 0.5)


@example
def number_that_is_also_a_constant():
    scope = in_scope("scale = 0.5\ndef f(x): return x * 0.5, scale")
    return scope["f"], put(scope, "scale", 0.25)


@example
def number_that_a_bound_replaces():
    box = Box(scale=float("9"), steps=4)

    def f(x):
        bound = 1 / box.steps
        return x + 1, min(box.scale, bound), bound

    return f, assign(box, "scale", 0.125)


@example
def sign_of_zero():
    box = Box(scale=float("0"))
    return lambda x: x * math.copysign(1, box.scale), assign(box, "scale", -0.0)


@example
def class_of_a_number():
    box = Box(scale=float("2"))
    return lambda x: (x.long() * box.scale).is_floating_point(), assign(box, "scale", 2)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_noticed(name):
    assert_noticed(CHANGES[name])


def test_a_class_that_has_been_changed_thousands_of_times():
    def scenario(jit):
        class Base:
            scale = 2

        class Settings(Base): ...

        for count in range(3000):
            Base.changes = count
            assert Settings.scale == 2
        step = jit(lambda x: x * Settings.scale)
        for call in range(12):
            if call == 6:
                Base.scale = 3
            yield step(torch.ones(2))

    (step,) = against_eager(scenario)
    assert skipped(step) >= 6, step.explain()


@pytest.mark.skipif(not hasattr(functools, "Placeholder"), reason="it is new in Python 3.14")
def test_a_placeholder_does_not_hide_an_argument():
    def scenario(jit):
        box = Box(scale=2)
        read = functools.partial(getattr, functools.Placeholder, "scale")
        step = jit(lambda x: x * read(box))
        for call in range(8):
            box.scale = 2 + (call > 5)
            yield step(torch.ones(2))

    (step,) = against_eager(scenario)
    assert "placeholder" in step.explain()
