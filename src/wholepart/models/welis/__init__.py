"""WeLIS: a global latent above object slots, inferred from several views.

`paper.py` is the published model. `fast.py` is our variant of it, which is the default, and `fast_networks.py` has that
variant's networks.
"""
