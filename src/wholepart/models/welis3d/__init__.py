"""welis3d: an unsupervised generative model of scenes whose objects are 3D Gaussians. docs/welis3d.md describes it.

Read `model.py` for the components and `inference.py` for the order in which they run. `losses.py` has the objective.

Shapes have these letters: B scenes, V views, H x W or P pixels, N anchors, K parts, Z numbers in a part's latent, S
sectors in a part, G Gaussians in a part, and A attributes of a Gaussian.
"""
