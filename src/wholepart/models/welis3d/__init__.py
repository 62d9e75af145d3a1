"""welis3d: WeLIS's global latent and prior above GMIOO's objects, each a small set of 3D Gaussians."""
