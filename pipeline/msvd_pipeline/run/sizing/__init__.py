"""From the memory budget and a cloud's metadata to the sizes of parts, tiles and chunks."""
