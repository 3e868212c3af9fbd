"""Starts and stops the watching of a thread."""

import atexit
import functools
import os
import sys
import threading
from typing import Any

import torch

from .. import _torch
from .._deferring import hooks, stack, threads
from .._deferring.compilers import without_dynamo
from .report import report_on
from .watcher import Watcher


def install(*, report: bool = False) -> None:
    """From now on, compiles the PyTorch work that the calling thread repeats. It does nothing a second time.

    With `report`, `uninstall` or the end of the program prints where the time went.
    """
    thread = threading.get_ident()
    if thread not in threads.watchers:
        _install_hooks()
        without_dynamo.__enter__()
        threads.watchers[thread] = Watcher(is_timed=report)


def uninstall() -> None:
    """Finishes the work that waits, and leaves the calling thread to PyTorch. It does nothing a second time."""
    if watcher := threads.watchers.pop(threading.get_ident(), None):
        try:
            watcher.rest()
        finally:
            without_dynamo.__exit__()
            for step in watcher.steps.values():
                step.stop()
            if watcher.is_timed:
                print(report_on(watcher), file=sys.stderr)


def _finish_cell(*result: object) -> None:
    if watcher := threads.current_watcher():
        watcher.finish()


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext stepjit` calls."""
    install()
    shell.events.register("post_run_cell", _finish_cell)


def unload_ipython_extension(shell: Any) -> None:
    shell.events.unregister("post_run_cell", _finish_cell)
    uninstall()


def _leave_packed_batches_alone() -> None:
    """In evaluation, PyTorch's encoder packs a padded batch and gives zeros for padding, unless it sees a mode."""
    stock = torch.nn.TransformerEncoder.forward

    @functools.wraps(stock)
    def forward(
        self: Any, src: Any, mask: Any = None, src_key_padding_mask: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        watcher = None if self.training or src_key_padding_mask is None else threads.current_watcher()
        was_watching = watcher and watcher.rest()
        try:
            return stock(self, src, mask, src_key_padding_mask, *args, **kwargs)
        finally:
            if watcher and was_watching:
                watcher.wake()

    torch.nn.TransformerEncoder.forward = forward  # type: ignore[method-assign]


def _hold_back_dynamo() -> None:
    """Its stance can be set only once it has been imported, which `torch.compile` does."""
    stock = torch.compile

    @functools.wraps(stock)
    def compile(*args: Any, **kwargs: Any) -> Any:
        compiled = stock(*args, **kwargs)
        if threads.watchers:
            with without_dynamo:
                pass
        return compiled

    torch.compile = compile


def _wake_for(block: Any) -> None:
    """A program that has no optimizer gives a resting watcher no other sign."""
    stock = block.__enter__

    @functools.wraps(stock)
    def enter(self: Any) -> Any:
        if (watcher := threads.current_watcher()) and watcher.is_resting:
            watcher.before_block()
        return stock(self)

    block.__enter__ = enter


def _leave_loading_alone() -> None:
    """It makes a few calls for each sample, which cost more to watch than to make."""
    stock = _torch.DataLoaderIterator.__next__

    @functools.wraps(stock)
    def next_batch(self: Any) -> Any:
        watcher, run = threads.current_watcher(), threads.current_run()
        if run and run.is_whole:  # a proof does not see past this frame, which no call instruction has announced
            run.settle("a data loader gives a batch")
        if not watcher or watcher.is_timed or run:
            return stock(self)
        with stack.without(watcher):
            return stock(self)

    _torch.DataLoaderIterator.__next__ = next_batch


def _forget_in_child() -> None:
    """A data loader's worker only collates."""
    if watcher := threads.current_watcher():
        watcher.abandon()
    threads.watchers.clear()


@functools.cache
def _install_hooks() -> None:
    hooks.install()
    _leave_packed_batches_alone()
    _leave_loading_alone()
    _hold_back_dynamo()
    _wake_for(torch.no_grad)
    _wake_for(torch.inference_mode)
    os.register_at_fork(after_in_child=_forget_in_child)
    atexit.register(uninstall)
