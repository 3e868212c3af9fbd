"""Lets a step go on while its operators wait, and runs them when their results are needed."""
