"""The stages of a run: read, sort into tiles, compute, and write in the order of the output.

A record's `slot` is its row in the output, or in the input while the order is yet to be settled.
"""
