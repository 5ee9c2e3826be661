"""Running tasks on Dask, and the temporary data that pass between them."""
