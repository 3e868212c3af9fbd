"""Skipping a step's Python, where one watched call proves that later calls would only repeat it.

A proof holds when all that the call executed is known to be pure or repeatable, and all that it read is guarded.
Anything unknown is an obstacle, and the step's Python then goes on running.
"""
