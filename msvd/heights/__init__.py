"""Heights above the ground and above nearby low points, from a grid of cells in plan."""
