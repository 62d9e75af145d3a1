"""Short hashes of single scenes, by which a run knows its training scenes in a file that holds only some of them."""

import base64
import hashlib
import math
from collections import Counter
from typing import Any

from wholepart.data.in_memory import scene_of
from wholepart.data.layout import Computed
from wholepart.data.scene_set import SceneSet
from wholepart.procedural import ProceduralSet
from wholepart.sheets import evenly_spaced

MOST_SCENES = 2048  # Of more, the first half of this number and evenly spaced ones are kept.
MOST_PIXELS = 1 << 25  # that training decodes for them
DIGEST_BYTES = 6  # Eight characters. One new scene in 10^11 then matches by chance.
# Two generated images may be the same by chance. So a set counts only if more than this share of it is known.
CHANCE_SHARE = 0.01


def fingerprints(scenes: Any) -> str:
    """Of a set, or any Dataset of `Views`, between spaces. A picture that recurs, such as a blank one, gets none."""
    if isinstance(scenes, ProceduralSet):  # Each scene would have to be rendered.
        return ""
    half = max(1, min(MOST_SCENES, MOST_PIXELS // _decoded_pixels(scenes)) // 2)
    every = range(len(scenes))
    counts = Counter(_fingerprint(scenes, row) for row in (*every[:half], *evenly_spaced(every[half:], half)))
    return " ".join(fingerprint for fingerprint, count in counts.items() if fingerprint and count == 1)


def count_known(scenes: SceneSet, recorded: str) -> int:
    """How many of the scenes are among the `recorded` fingerprints; 0 if chance may explain them."""
    known = set(recorded.split())
    count = sum(_fingerprint(scenes, row) in known for row in range(len(scenes))) if known else 0
    return count if count > CHANCE_SHARE * len(scenes) else 0


def _decoded_pixels(scenes: Any) -> int:
    """To read one picture. Some sources give only whole scenes."""
    if not isinstance(scenes, SceneSet):
        return math.prod(scene_of(scenes, 0).image.shape[:-1])
    return math.prod(scenes.size) * (scenes.num_views if isinstance(scenes.fields["image"], Computed) else 1)


def _fingerprint(scenes: Any, row: int) -> str:
    """Of a scene's first picture alone, which is quick to read and stays the same in another world."""
    if isinstance(scenes, SceneSet):
        first = scenes.valid_views(row)[:1].tolist()
        if not first:
            return ""
        picture = scenes.arrays([row], ["image"], first)["image"]
    else:
        scene = scene_of(scenes, row)
        picture = scene.image[scene.valid][:1].detach().mul(255).round().byte().cpu().numpy()
    return base64.b64encode(hashlib.sha256(picture.tobytes()).digest()[:DIGEST_BYTES]).decode()
