"""Probability distributions: Gaussians and their products, mixtures, flows and the stick-breaking prior."""
