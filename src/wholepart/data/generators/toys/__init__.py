"""``toys``: procedural table scenes with exact geometry. Lengths are in metres, z is up, and the table is z = 0."""
