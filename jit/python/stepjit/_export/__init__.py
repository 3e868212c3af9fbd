"""Writes a step as an object file."""
