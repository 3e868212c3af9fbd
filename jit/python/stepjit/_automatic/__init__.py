"""Finds and compiles what repeats in a whole program, which has no function to wrap. Start at watcher.py."""
