"""One module for each topic. Its `EXERCISES` are functions from a random generator to a variant.

Where it can, the right answer comes from the op itself, so it agrees with what the widgets show.
"""
