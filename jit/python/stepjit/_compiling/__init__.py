"""Turns stretches of a tape into compiled code."""
