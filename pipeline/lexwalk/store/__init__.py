"""A run on disk: a Zarr hierarchy of stages, whose blocks are checksummed arrays."""
