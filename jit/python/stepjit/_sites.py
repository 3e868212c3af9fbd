"""Tells the user's code from that of libraries, and finds the line that a message should name."""

import functools
import os
import sys
import sysconfig
import traceback
from types import FrameType
from typing import NamedTuple

from ._native import UnsupportedError

_OWN_FOLDER = os.path.dirname(__file__) + os.sep
_STANDARD_FOLDERS = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_LIBRARIES = ("torch", "numpy", "sympy", "optree", "typing_extensions", "stepjit")


class Site(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


NOWHERE = Site("<unknown>", 0)


def is_own_file(file: str) -> bool:
    return file.startswith(_OWN_FOLDER)


@functools.cache
def is_library_file(file: str) -> bool:
    """Whether it is of Python, PyTorch or stepjit. Any other package counts as the user's."""
    for name in _LIBRARIES:
        origin = getattr(sys.modules.get(name), "__file__", None)
        if origin and file.startswith(origin.removesuffix("__init__.py")):
            return True
    return file.startswith(_STANDARD_FOLDERS) and "-packages" + os.sep not in file


def is_library_module(name: object) -> bool:
    package = str(name).partition(".")[0]
    if package in sys.stdlib_module_names:  # which a file of the user's may shadow
        return is_library_file(getattr(sys.modules.get(package), "__file__", None) or "<frozen ")
    return package in _LIBRARIES


def current_site() -> Site:
    frame: FrameType | None = sys._getframe(1)
    while frame and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno) if frame else NOWHERE


def site_of_error(error: BaseException) -> Site | None:
    """The user's last line in its traceback."""
    sites = (Site(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__))
    return next((site for site in reversed(list(sites)) if not is_library_file(site.file)), None)


def refusal(problem: str, way_out: str, site: Site | None = None) -> UnsupportedError:
    return UnsupportedError(f"{site or current_site()}: {problem}; {way_out}")
