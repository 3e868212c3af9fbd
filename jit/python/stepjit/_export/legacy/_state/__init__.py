"""Finds the Python state that a step depends on or changes, and guards it."""
