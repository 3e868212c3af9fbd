"""Rolls up the turns of a Python loop on a tape, so that one compile serves all its lengths.

runs.py      finds where operators repeat
buffers.py   turns the writes of `out[t] = h` into one write of a stack
sums.py      turns a sum of large, sparse gradients, as that of `x[t]`, into one operation
flow.py      says what each operator reads, with views as expressions over their roots
turns.py     proves that a run is a loop, and says where each of a turn's operands comes from
fission.py   moves a loss or a lookup out of the recurrence, into a loop of its own
writer.py    writes the rolled tape, with sheet.py for its operations and loop.py for each loop
draws.py     draws the random numbers of all turns ahead of their loop
scans.py     the operation that stands for a loop there, and its lowering
function.py  calls the rolled code with the arguments of the unrolled tape
lengths.py   decides which loops to roll
"""
