"""N-EM: Neural Expectation Maximization (Greff et al., 2017), a baseline of GMIOO.

`paper.py` is the published model, and `fast.py` our variant of it.
"""
