"""Which cells, on what scale, read block by block."""
