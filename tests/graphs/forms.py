"""Has PyTorch print or save models in every form that it has, and holds `stepjit run` to what PyTorch computes.

`tools/dev forms` runs it. With --record, it writes the few cases in forms/ and pastes/ that the C tests run.
"""

import argparse
import collections
import contextlib
import fnmatch
import json
import operator
import os
import re
import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import form_models
import torch
import torch._inductor.lowering  # which the decompositions look into
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from safetensors.torch import load_file, save_file
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

RECORDED = (
    *("cnn.dynamo", "cnn.backward", "cnn.pt2", "encoder.dynamo", "lstm.export", "lstm.step", "losses.dynamo"),
    *("subscripts.nodes", "modes.dynamo", "modes.export", "control.pt2", "control.dynamo", "counting.export"),
    *("checkpoint.dynamo", "function.dynamo", "complex.dynamo", "complex.step", "complex.pt2"),
)


def sample(module, args):
    """The text, the tensors by name, and the results."""
    inputs = module.graph.find_nodes(op="placeholder")
    tensors = {node.target: arg for node, arg in zip(inputs, args, strict=True)}
    tensors |= {
        node.target: operator.attrgetter(node.target)(module) for node in module.graph.nodes if node.op == "get_attr"
    }
    tensors = {name: x.detach().clone() for name, x in tensors.items() if isinstance(x, torch.Tensor)}
    return module.print_readable(print_output=False), tensors, module(*args)


def flat(module):
    """Without the lines that take the arguments apart, so that its parameters are its placeholders."""
    module.graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    return module


def made(function, args):
    return flat(make_fx(lambda args: function(*args))(args))


def step(model, args):
    """The forward and the backward pass in one graph."""
    weights = list(model.parameters())
    if not weights:
        raise ValueError("there is nothing to train")

    def gradients(*args):
        return torch.autograd.grad(tree_leaves(model(*args))[0].sin().sum(), weights, materialize_grads=True)

    return sample(made(gradients, args), args)


def listed(model, args):
    module = made(model, args)
    if any(isinstance(child, torch.fx.GraphModule) for child in module.children()):
        raise ValueError("this form leaves out the inner graphs")
    return str(module.graph), *sample(module, args)[1:]


def exported(model, args, *, is_core=False):
    program = torch.export.export(model, args)
    program = program.run_decompositions() if is_core else program
    state, given = dict(model.named_buffers()) | program.state_dict | program.constants, iter(args)
    specs = program.graph_signature.input_specs
    return sample(program.graph_module, [state[spec.target] if spec.target else next(given) for spec in specs])


def archived(model, args):
    program = torch.export.export(model, args)
    return program, dict(zip(program.graph_signature.user_inputs, args, strict=True)), model(*args)


def compiled(model, args, stage):
    samples = []

    def note(module, _):
        return lambda *args: (samples.append(sample(module, args)), samples[-1][2])[1]

    torch._dynamo.reset()
    below = aot_autograd(
        fw_compiler=lambda module, _: make_boxed_func(note(module, _)),
        decompositions=select_decomp_table(),
        partition_fn=min_cut_rematerialization_partition,
    )
    result = torch.compile(model, backend=note if stage == "dynamo" else below, fullgraph=True)(*args)
    if stage == "backward":
        tree_leaves(result)[0].sin().sum().backward()
    return samples[-1]


FORMS = {
    "make_fx": lambda model, args: sample(made(model, args), args),
    "step": step,
    "nodes": listed,
    "export": exported,
    "core": lambda model, args: exported(model, args, is_core=True),
    "pt2": archived,
    "dynamo": lambda model, args: compiled(model, args, "dynamo"),
    "forward": lambda model, args: compiled(model, args, "forward"),
    "backward": lambda model, args: compiled(model, args, "backward"),
}


def save_without_paths(program, path):
    """Leaves out the stack traces, and the pickled examples."""
    torch.export.save(program, path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if "sample_inputs" not in name}
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            if name.endswith("model.json"):
                bare = json.loads(
                    contents, object_hook=lambda node: node | {"metadata": {}} if "metadata" in node else node
                )
                archive.writestr(zipfile.ZipInfo(name), json.dumps(bare))
            else:
                archive.writestr(zipfile.ZipInfo(name), contents)


def write(stem, graph, tensors, results):
    """Gives the graph's path. The bytes of oneDNN's workspace are no result."""
    if isinstance(graph, str):
        (path := Path(f"{stem}.fx")).write_text(re.sub(r"# File: \S*/", "# File: ", graph))
    else:
        save_without_paths(graph, path := Path(stem))
    results = {f"output{i}": x for i, x in enumerate(tree_leaves(results)) if isinstance(x, torch.Tensor)}
    results = {name: x for name, x in results.items() if x.dtype != torch.uint8}
    for kind, contents in ("inputs", tensors), ("expected", results):
        save_file(
            {name: x.detach().resolve_conj().contiguous().clone() for name, x in contents.items()}, f"{path}.{kind}"
        )
    return path


def problem(command, path):
    arguments = [path, "--inputs", f"{path}.inputs", "--outputs", f"{path}.outputs"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=300, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2].removeprefix(f"stepjit: {path}")
        return cause[:200] if done.returncode == 1 else f"WRONG: it ends with status {done.returncode}"
    ours = load_file(f"{path}.outputs")
    for name, theirs in load_file(f"{path}.expected").items():
        mine = ours.get(name)
        if mine is None or (mine.shape, mine.dtype) != (theirs.shape, theirs.dtype):
            return f"WRONG in the type of {name}"
        if not torch.allclose(mine, theirs, rtol=1e-3, atol=1e-4, equal_nan=True):
            return f"WRONG in {name}"
    return None


def record_pastes(folder):
    """A whole log and a script that reproduces a graph, without the paths of the machine that made them."""
    program = """if True:
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.Dropout(), torch.nn.ReLU())
        x = torch.randn(3, 4)
        torch._dynamo.mark_dynamic(x, 0)
        torch.compile(model)(x).sum().backward()"""
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"TORCH_COMPILE_DEBUG": "1", "TORCHINDUCTOR_CACHE_DIR": scratch}
        settings["TORCH_LOGS"] = "graph_code,graph_sizes,aot_joint_graph,aot_graphs"
        log = subprocess.run(
            [sys.executable, "-c", program],
            env=os.environ | settings,
            cwd=scratch,
            capture_output=True,
            text=True,
            check=True,
        ).stderr
        script = next(Path(scratch).glob("**/*forward*/fx_graph_runnable.py")).read_text()
    for name, text in ("torch_logs.txt", log), ("fx_graph_runnable.txt", script):
        (folder / name).write_text(re.sub(r"\S*site-packages/", "", text.replace(scratch, "folder")))


def record():
    if not any((pastes := Path(__file__).parent / "pastes").iterdir()):
        record_pastes(pastes)
    models = form_models.small_models()
    for case in RECORDED:
        name, form = case.split(".")
        write(Path(__file__).parent / "forms" / case, *FORMS[form](*models[name]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the stepjit command")
    parser.add_argument("names", nargs="*", default=["*"], help="patterns for the models' names")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument(
        "--databases", type=int, metavar="N", help="N samples of each of PyTorch's modules and operators"
    )
    parser.add_argument("--keep", type=Path, help="leave the files in this folder")
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    if options.record:
        return record()

    def is_wanted(name):
        return any(fnmatch.fnmatch(name, pattern) for pattern in options.names)

    if options.databases:
        models = form_models.database_models(is_wanted, options.databases)
    else:
        models = [
            item for item in (form_models.small_models() | form_models.published_models()).items() if is_wanted(item[0])
        ]
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for name, (model, args) in models:
            for form in options.forms:
                path = None
                with contextlib.suppress(Exception):  # PyTorch has no such form of this model
                    path = write(Path(options.keep or scratch, f"{name}.{form}"), *FORMS[form](model, args))
                if text := path and problem([options.program, "run"], path):
                    print(f"{name}.{form}: {text}", flush=True)
                if path:
                    counts["match" if not text else "wrong" if text.startswith("WRONG") else "refused"] += 1
    print(f"{counts['match']} of {counts.total()} match, {counts['refused']} are refused, {counts['wrong']} wrong")
    return bool(counts["wrong"] or not counts["match"] or (counts["refused"] and not options.databases))


if __name__ == "__main__":
    sys.exit(main())
