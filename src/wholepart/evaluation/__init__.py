"""Predictions, their scores, and pictures of them."""
