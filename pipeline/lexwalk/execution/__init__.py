"""Runs stages on Dask: the cluster, the memory budget, checkpoints and progress."""
