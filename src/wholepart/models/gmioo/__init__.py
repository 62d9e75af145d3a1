"""GMIOO: Generative Modeling of Infinite Occluded Objects (Yuan, Li and Xue, 2019)."""
