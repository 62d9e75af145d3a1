"""GMIOO: Generative Modeling of Infinite Occluded Objects (Yuan, Li and Xue, 2019).

`paper.py` is the published model. `fast/` is our self-trained variant, which is the default.
"""
