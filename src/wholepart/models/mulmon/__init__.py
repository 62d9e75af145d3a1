"""MulMON (Li Nanbo, Eastwood and Fisher, 2020), the baseline of WeLIS.

`paper.py` is the published model. `fast.py` is our variant of it, which is the default; `fast_networks.py` and
`fast_proposals.py` have that variant's parts.
"""
