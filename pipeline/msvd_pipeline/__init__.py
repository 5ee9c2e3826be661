"""Files, tiles and Dask: runs the mathematics of `msvd` on clouds of any size."""
