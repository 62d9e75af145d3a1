"""Convex pieces for simulators, which collide nothing else. Lengths are in the level frame of `solids`."""

import warnings
from collections.abc import Sequence
from itertools import combinations, product

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from wholepart.exporters.solids import HOVER, Solid, sole_of, standing, surface_of
from wholepart.geometry.hulls import UP, Hull, extreme_points
from wholepart.progress import Progress, counted, silent
from wholepart.scene3d.scene import Scene3D

NEARLY_CONVEX = 0.8  # An object that fills this share of its hull is one piece. That spares most objects CoACD's time.
HULL_CORNERS = 160
PIECE_CORNERS = 48
SOLE_CORNERS = 16
LEAST_VOLUME = 1e-4  # of a piece, as a share of its object's hull. Simulators refuse slivers.
COARSE_DETAIL = 0.4  # of the mesh that CoACD is given
# CoACD's search is cut down to the best single cut at each step, which is many times faster than its default.
COACD_SETTINGS = {
    "threshold": 0.15,  # the deepest hollow left in a piece, in halves of the object's longest side
    "resolution": 200,
    "preprocess_resolution": 32,
    "mcts_nodes": 3,
    "mcts_iterations": 10,
    "mcts_max_depth": 1,
    "merge": False,
    "seed": 0,
}
NO_COACD = (
    "hollow objects are filled in for simulators, since each gets one convex hull; for convex pieces, install the "
    "export extra: pip install 'wholepart[export]'"
)


def convex_pieces(scene: Scene3D, solids: Sequence[Solid], progress: Progress = silent) -> list[list[Hull]]:
    """Those of each solid. No piece overlaps another solid's, since a simulator would throw the two apart."""
    pieces = [_decomposed(scene, solid) for solid in counted(solids, "cutting convex pieces", progress)]
    slack = [_slack(solid, own) for solid, own in zip(solids, pieces, strict=True)]
    for first, second in combinations(range(len(solids)), 2):
        if _boxes_meet(solids[first].mesh.bounds, solids[second].mesh.bounds):
            lower, upper = (second, first) if solids[second].label in solids[first].rests_on else (first, second)
            is_stack = solids[lower].label in solids[upper].rests_on
            _separate(pieces[lower], pieces[upper], slack[lower] / (slack[lower] + slack[upper]), is_stack)
    return pieces


def _decomposed(scene: Scene3D, solid: Solid) -> list[Hull]:
    whole = _hull(np.asarray(solid.mesh.vertices), HULL_CORNERS)
    assert whole is not None
    if solid.matter.volume > NEARLY_CONVEX * whole.volume:
        return [whole]
    try:
        import coacd
    except ImportError:
        warnings.warn(NO_COACD, stacklevel=1)
        return [whole]
    coarse = standing(surface_of(scene, solid.label, COARSE_DETAIL)[0], solid.sole)
    coacd.set_log_level("off")
    parts = coacd.run_coacd(coacd.Mesh(coarse.vertices, coarse.faces), **COACD_SETTINGS)
    # A coarse mesh is fatter, and must not reach into what the object stands on.
    hulls = (_hull(vertices.clip(*solid.mesh.bounds), PIECE_CORNERS) for vertices, _ in parts if len(vertices) > 3)
    return [hull for hull in hulls if hull is not None and hull.volume > LEAST_VOLUME * whole.volume] or [whole]


def _hull(vertices: Float[ndarray, "P 3"], corners: int) -> Hull | None:
    """With few corners, but with the outline of the sole, made exactly level."""
    sole = sole_of(vertices)
    angles = np.linspace(0, 2 * np.pi, SOLE_CORNERS, endpoint=False)
    outline = sole[(sole[:, :2] @ [np.cos(angles), np.sin(angles)]).argmax(0)] if len(sole) else sole
    above = extreme_points(vertices, corners)
    return Hull.of(np.concatenate([above[~np.isin(above[:, 2], sole[:, 2])], outline * [1, 1, 0]]))


def _slack(solid: Solid, pieces: Sequence[Hull]) -> float:
    """How likely it is that the pieces reach where the object does not, as a bowl's one hull does. Never 0."""
    return max(0.05, 1 - solid.matter.volume / sum(piece.volume for piece in pieces)) ** 2


def _boxes_meet(first: Float[ndarray, "P 3"], second: Float[ndarray, "Q 3"]) -> bool:
    return bool((first.min(0) < second.max(0)).all() and (second.min(0) < first.max(0)).all())


def _separate(first: list[Hull], second: list[Hull], share: float, is_stack: bool) -> None:
    """Cuts overlapping pieces back to a plane between them, in place. The first object loses `share` of an overlap.

    If the second rests on the first and lies deep in it, the plane is level, so that it still has something to rest on.
    """
    for i, j in product(range(len(first)), range(len(second))):
        if not _boxes_meet(first[i].vertices, second[j].vertices):
            continue
        normal, depth = first[i].overlap(second[j])
        if depth <= 0:
            continue
        if is_stack and depth > HOVER:
            normal = UP
        along_first, along_second = first[i].vertices @ normal, second[j].vertices @ normal
        level = along_first.max() - share * (along_first.max() - along_second.min())
        # Each keeps a tenth of its thickness at least.
        least = along_first.min() + 0.1 * np.ptp(along_first)
        most = along_second.max() - 0.1 * np.ptp(along_second)
        level = float(np.clip(level, least, most))
        first[i] = first[i].below(normal, level) or first[i]
        second[j] = second[j].below(-normal, -level) or second[j]
