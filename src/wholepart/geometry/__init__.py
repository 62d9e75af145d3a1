"""Camera geometry: projection, canonical frames, planes and non-maximum suppression."""
