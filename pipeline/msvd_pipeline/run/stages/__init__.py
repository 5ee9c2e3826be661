"""The stages of a run: read, sort into tiles, compute, write in the order of the output, publish.

A stage takes the `Run` and the `Work` so far, and does nothing where the settings do not call for
it. Records carry a `serial`: their row in the output, or in the input until the order is settled.
"""
