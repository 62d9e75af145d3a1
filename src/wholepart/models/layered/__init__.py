"""What the models of a single image share: their scene is a stack of layers."""
