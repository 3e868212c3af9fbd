"""Loads an exported step as a shared library, and calls it."""

import ctypes
import re

import stepjit
import torch
from safetensors.torch import load_file
from torch import nn

BATCH = stepjit.Dim("batch", min=2, max=40)
SCALARS = {"int64_t": ctypes.c_int64, "double": ctypes.c_double, "bool": ctypes.c_bool, "int": ctypes.c_int}


class Refused(Exception):
    pass


class Exported:
    """Calls an exported step by the fields that its header lists."""

    def __init__(self, step, folder, *args, **options):
        self.folder = folder
        step.export(folder / "step.so", *args, **options)
        self.header = (folder / "step.h").read_text()
        body = self.header.partition("typedef struct step_args {")[2].partition("}")[0]
        self.fields = re.findall(r"^    (?:const )?(?:volatile )?(\w+) (\*?)(\w+);", body, re.MULTILINE)
        fields = [(name, ctypes.c_void_p if star else SCALARS[kind]) for kind, star, name in self.fields]
        self.library = ctypes.CDLL(folder / "step.so")
        self.library.step_defaults.restype = type("Args", (ctypes.Structure,), {"_fields_": fields})
        self.error = ctypes.create_string_buffer(256)
        self.state = [ctypes.create_string_buffer(1 << 20)] if "step_state" in self.header else []
        if self.state:
            self.check(self.library.step_load(*self.state, bytes(folder / "step.safetensors"), self.error))

    def check(self, status):
        if status:
            raise Refused(self.error.value.decode())

    def __call__(self, **values):
        args = self.library.step_defaults()
        for name, value in values.items():
            getattr(args, name)
            setattr(args, name, value.data_ptr() if isinstance(value, torch.Tensor) else value)
        workspace = ctypes.create_string_buffer(1 << 22)
        size = ctypes.c_size_t(len(workspace))
        self.check(self.library.step_run(*self.state, ctypes.byref(args), workspace, size, self.error))

    def saved(self):
        self.check(self.library.step_save(*self.state, bytes(self.folder / "after.safetensors"), self.error))
        return {name: tensor.clone() for name, tensor in load_file(self.folder / "after.safetensors").items()}


def convnet():
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(36, 5)
    return nn.Sequential(*layers)


def images(count):
    return torch.randn(count, 2, 5, 5), torch.randint(5, (count,))


def assert_state(saved, model, optimizer, **tolerances):
    expected = dict(model.state_dict())
    for name, parameter in model.named_parameters():
        expected |= {f"optimizer/{name}/{key}": value for key, value in optimizer.state[parameter].items()}
    torch.testing.assert_close(saved, expected, check_stride=False, **tolerances)
