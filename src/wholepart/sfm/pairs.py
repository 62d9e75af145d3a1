"""Which photos to match with which, so that the work grows with the photos and not with their square."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Shaped
from numpy import ndarray

NEIGHBOURS = 3  # Each photo is matched with so many that follow it,
LOOKALIKES = 10  # and with so many that look most like it, wherever they are in the order.
WORDS = 32
WORD_SAMPLES = 20_000
WORD_ROUNDS = 8


def pairs_to_match(descriptors: Sequence[Shaped[ndarray, "_ 128"]]) -> list[tuple[int, int]]:
    """From each photo's SIFT descriptors."""
    count = len(descriptors)
    signatures = _signatures(descriptors)
    likeness = signatures @ signatures.T
    np.fill_diagonal(likeness, -np.inf)
    pairs = set()
    for photo, row in enumerate(likeness):
        others = [*range(photo + 1, min(count, photo + 1 + NEIGHBOURS)), *np.argsort(-row)[:LOOKALIKES].tolist()]
        pairs |= {(min(photo, other), max(photo, other)) for other in others if other != photo}
    return sorted(pairs)


def _signatures(descriptors: Sequence[Shaped[ndarray, "_ 128"]]) -> Float[ndarray, "V D"]:
    """VLAD (Jégou et al., 2010): the sums of a photo's residuals from visual words, which k-means finds."""
    rng = np.random.default_rng(0)
    samples = np.concatenate([rng.permutation(own)[: WORD_SAMPLES // len(descriptors)] for own in descriptors])
    words = rng.permutation(samples)[:WORDS].astype(np.float32)
    if not len(words):
        return np.zeros((len(descriptors), 1))
    for _ in range(WORD_ROUNDS):
        sums, counts = _residuals(samples, words)
        words += sums / counts.clip(min=1)
    return np.stack([_unit(_unit(_residuals(own, words)[0]).ravel()) for own in descriptors])


def _residuals(
    descriptors: Shaped[ndarray, "N 128"], words: Float[ndarray, "W 128"]
) -> tuple[Float[ndarray, "W 128"], Float[ndarray, "W 1"]]:
    """For each word, the sum of the differences of the descriptors that are nearest to it, and their number."""
    values = descriptors.astype(np.float32)
    nearest = (values @ words.T - np.square(words).sum(1) / 2).argmax(1)
    members = np.eye(len(words), dtype=np.float32)[nearest].T
    counts = members.sum(1, keepdims=True)
    return members @ values - counts * words, counts


def _unit(vectors: Float[ndarray, "*batch D"]) -> Float[ndarray, "*batch D"]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-9)
