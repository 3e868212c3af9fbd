"""`python -m stepjit`."""

from ._automatic.launcher import main

main()
