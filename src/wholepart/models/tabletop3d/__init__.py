"""tabletop3d: takes one capture of things on a table apart, with a network that learned from procedural scenes."""
