"""What the names of files and folders say about their content."""

import os
import re
from functools import lru_cache

PHOTO_WORDS = frozenset(
    {"rgb", "rgba", "color", "colour", "colors", "image", "images", "img", "imgs", "photo", "photos"}
)
DEPTH_WORDS = frozenset({"depth", "depths", "depthmap", "depthmaps"})
MASK_WORDS = frozenset({"mask", "masks"})
LABEL_WORDS = frozenset(
    "seg segm segment segments segmap segmentation segmentations label labels instance instances".split()  # noqa: SIM905
)
OTHER_LAYER_WORDS = frozenset(
    """
    semantic semantics annotation annotations alpha matte normal normals disparity disp distance confidence flow uv
    albedo coordinates nocs nrm msk trimap
    """.split()  # noqa: SIM905
)
LAYER_WORDS = DEPTH_WORDS | MASK_WORDS | LABEL_WORDS | OTHER_LAYER_WORDS
FILLER_WORDS = frozenset(
    {"map", "maps", "raw", "aligned", "to", "visib", "gt", "forward", "backward", "object", "png", "jpg"}
)
CONTENT_WORDS = PHOTO_WORDS | LAYER_WORDS | FILLER_WORDS

# Runs of digits, and words, which a capital may begin: depthMap_01 has three.
WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")


def written_words(name: str) -> list[str]:
    return WORD.findall(name)


def plain(word: str) -> str:
    """Without letter case or leading zeros."""
    return (word.lstrip("0") or "0") if word.isdigit() else word.lower()


@lru_cache(1024)
def words(name: str) -> tuple[str, ...]:
    return tuple(map(plain, written_words(name)))


def stem_words(file_name: str) -> tuple[str, ...]:
    return words(os.path.splitext(file_name)[0])


def subject(file_name: str) -> tuple[str, ...]:
    """What is left of a name without the words for its content. A photo shares it with its depth and its masks."""
    return tuple(word for word in stem_words(file_name) if word not in CONTENT_WORDS)


def numbers(file_name: str) -> tuple[str, ...]:
    return tuple(word for word in stem_words(file_name) if word.isdigit())


def series(file_name: str) -> tuple[str, ...]:
    """What a name shares with those that differ from it only in their numbers."""
    return tuple(word for word in stem_words(file_name) if not word.isdigit())


def names_a_layer(file_name: str) -> bool:
    return not LAYER_WORDS.isdisjoint(stem_words(file_name))


def is_layer_folder(name: str) -> bool:
    """Such as masks, depth_maps or depths_2."""
    named = {word for word in words(name) if not word.isdigit()}
    return named <= CONTENT_WORDS and not named.isdisjoint(LAYER_WORDS)


def without_layer_word(name: str) -> str | None:
    """Such as kitchen, for kitchen_masks. None if the name does not end in such a word."""
    match = re.fullmatch(r"(.+)[ _.-](.+)", name)
    return match[1] if match and match[2].lower() in LAYER_WORDS else None


def is_photo_folder(name: str) -> bool:
    return bool(words(name)) and set(words(name)) <= PHOTO_WORDS
