"""The 3D scene that every 3D model gives: its Gaussians and background, its edits, and its file."""
