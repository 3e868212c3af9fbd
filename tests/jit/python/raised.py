"""An exception as a value that can be compared with eager mode's."""

import stepjit


class Raised:
    """Equal to the expected one if it has the same class. DataError stands for two of PyTorch's classes."""

    def __init__(self, error):
        self.kind, self.message = type(error), str(error)
        self.is_bad_index = "out of bounds" in self.message or "out of range" in self.message

    def __eq__(self, expected):
        if not isinstance(expected, Raised):
            return False
        is_data_error = self.kind is stepjit.DataError and expected.kind in (IndexError, RuntimeError)
        return is_data_error or self.kind is expected.kind

    def __repr__(self):
        return f"{self.kind.__name__}({self.message!r})"
