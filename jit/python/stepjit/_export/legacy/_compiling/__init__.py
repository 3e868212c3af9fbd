"""Turns tapes into compiled code, which they share where they can."""
