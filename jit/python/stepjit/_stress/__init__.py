"""Holds compiled code to eager mode: `Step.stress`, and the launcher's `--check`."""
