"""Runs a step in PyTorch, and puts what it does on a tape."""
