"""Makes the paths for a loop's other lengths from the recordings of a few, once its tape has been rolled.

counts.py        the loops' counts, and integers as affine functions of them
progressions.py  finds the turns in any sequence, and gives formulas for nests that grow with them
checks.py        holds the sizes that those predict to the library's shape rules
outlines.py      a recording as plain data, free of its own length's code and of its reals' values
looped.py        a path with loops, which is unrolled for the counts that a run turns out to have
kin.py           gathers the recordings that may be of one such path, and keeps what has been unrolled
"""
