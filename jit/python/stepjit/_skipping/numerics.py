"""NumPy as steps use it for arithmetic on plain numbers, as in `np.sqrt(width)`. Arrays are beyond a proof."""

import sys
from typing import Any

_numpy: Any = sys.modules.get("numpy")  # PyTorch has imported it if it is installed

SCALARS = frozenset(_numpy.dtype(code).type for code in "?bhilqBHILQefd") if _numpy else frozenset()
UFUNC = _numpy and _numpy.ufunc
DISPATCHER = _numpy and type(_numpy.prod)  # around a function that is written in Python
