"""Readers of other file layouts. Each gives a `SceneSet`."""
