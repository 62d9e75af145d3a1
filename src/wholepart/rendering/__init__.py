"""Differentiable rendering: splatting, compositing, shadows, backgrounds, and the sampling of pixels."""
