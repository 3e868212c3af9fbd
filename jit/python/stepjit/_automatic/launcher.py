"""Runs a program as `python` would, and installs stepjit once the program has imported PyTorch."""

import argparse
import atexit
import builtins
import importlib.machinery
import importlib.util
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Callable
from typing import Any

import stepjit

_DETOUR = "handle_torch_function"
_PACKAGE_FOLDER = os.path.dirname(stepjit.__file__) + os.sep


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m stepjit",
        usage="%(prog)s [--report] [--check] (PROGRAM | -m MODULE) [ARGUMENT ...]",
        description="Runs a Python program with the PyTorch work that it repeats compiled.",
        allow_abbrev=False,
    )
    parser.add_argument("--report", action="store_true", help="at exit, say where the time went and why")
    parser.add_argument("--check", action="store_true", help="hold a sample of the compiled work to eager mode")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    words = sys.argv[1:]
    own = next((index for index, word in enumerate(words) if not word.startswith("-")), len(words))
    options = parser.parse_args(words[:own])
    options.command = words[own:]
    if not options.command:
        parser.error("name a program, or a module after -m")
    if not options.is_module and not os.path.exists(options.command[0]):
        parser.exit(2, f"{parser.prog}: can't open file {os.path.abspath(options.command[0])!r}: no such file\n")
    return options


class _AfterImport:
    """A finder that calls an action when a module has been imported, and then leaves."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action, self._is_finding = name, action, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: types.ModuleType) -> None:
                del spec.loader.exec_module
                execute(module)
                sys.meta_path.remove(self)
                self._action()

            spec.loader.exec_module = execute_and_act
        return spec


def _run_file(path: str, module: types.ModuleType) -> None:
    is_folder = pkgutil.get_importer(path) is not None  # or a zip file
    if not sys.flags.safe_path:
        del sys.path[0]
    if is_folder or not sys.flags.safe_path:
        sys.path.insert(0, os.path.abspath(path) if is_folder else os.path.dirname(os.path.realpath(path)))
    if is_folder:
        return runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined, no-any-return]
    file = os.path.abspath(path)
    is_compiled = file.endswith(".pyc")
    loader = importlib.machinery.SourcelessFileLoader if is_compiled else importlib.machinery.SourceFileLoader
    vars(module).update(__file__=file, __loader__=loader("__main__", file))
    if sys.version_info < (3, 15):
        vars(module).update(__cached__=None)
    with open(file, "rb") as source:
        code = pkgutil.read_code(source) if is_compiled else compile(source.read(), file, "exec", dont_inherit=True)
    exec(code, vars(module))
    return None


def _programs_frames(traceback: types.TracebackType | None) -> types.TracebackType | None:
    """Leaves out the launcher's and stepjit's, and the detour that each of PyTorch's functions makes through a mode."""
    entries: list[types.TracebackType] = []
    while traceback:
        code = traceback.tb_frame.f_code
        if code.co_name == "main" and code.co_filename == __file__:
            entries.clear()
        elif not code.co_filename.startswith(_PACKAGE_FOLDER) and code.co_name != _DETOUR:
            if _DETOUR in code.co_names and entries and entries[-1].tb_frame.f_code is code:
                entries.pop()
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = types.TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _hide_own_frames() -> None:
    hook = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, traceback: types.TracebackType | None) -> None:
        waiting, seen = [error], set[int]()
        while waiting:
            seen.add(id(each := waiting.pop()))
            each.__traceback__ = _programs_frames(each.__traceback__)
            waiting += [cause for cause in (each.__cause__, each.__context__) if cause and id(cause) not in seen]
        hook(kind, error, error.__traceback__)

    sys.excepthook = show


def _print_report(process: int) -> None:
    if os.getpid() == process and "torch" not in sys.modules:
        print("stepjit: the program did not import PyTorch", file=sys.stderr)


class _Check:
    """What `--check` adds. A mismatch fails a program that has otherwise succeeded."""

    def __init__(self) -> None:
        self._sampler: Any = None
        self._process = os.getpid()

    def start(self) -> None:
        from .._stress.sampling import Sampler  # it imports PyTorch

        self._sampler = Sampler()
        self._sampler.start()

    def finish(self, error: BaseException | None) -> None:
        if self._sampler and os.getpid() == self._process:
            print(self._sampler.summary(), file=sys.stderr)
            if self._sampler.mismatches and (error is None or (isinstance(error, SystemExit) and not error.code)):
                sys.exit(1)


def main() -> None:
    options, check = _parse_arguments(), _Check()

    def start() -> None:
        stepjit.install(report=options.report)
        if options.check:
            check.start()

    if options.report or options.check:
        atexit.register(_print_report, os.getpid())
    finder = _AfterImport("torch", start)
    sys.meta_path.insert(0, finder)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(module).update(__annotations__={})
    sys.argv[:] = options.command
    try:
        try:
            if options.is_module:
                runpy._run_module_as_main(options.command[0])  # type: ignore[attr-defined]
            else:
                _run_file(options.command[0], module)
        finally:
            if finder not in sys.meta_path:
                stepjit.uninstall()
                check.finish(sys.exception())
    except BaseException:
        _hide_own_frames()
        raise
