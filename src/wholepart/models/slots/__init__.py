"""What WeLIS and MulMON share: slots that are decoded to a spatial Gaussian mixture, given viewpoint vectors.

This is a base, and no model itself. `fast/` has what only our variants of the two share.
"""
