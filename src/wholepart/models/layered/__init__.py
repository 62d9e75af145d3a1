"""What the models of a single image share: their scene is a stack of layers. This is a base, and no model itself."""
