"""AIR: Attend, Infer, Repeat (Eslami et al., 2016), a baseline of GMIOO.

`paper.py` is the published model, and `fast.py` our variant of it.
"""
