"""Continues a table's pattern under the objects and their shadows, by image quilting (Efros and Freeman, 2001).

The slow changes of colour are interpolated from round each hole. Only the detail is copied, block by block, from the
nearby place whose detail best matches what is already known of the block.
"""

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from scipy.fft import irfft2, rfft2
from scipy.ndimage import uniform_filter
from torch import Tensor

from wholepart.images import blurred, inpainted

BLOCKS = 20  # along the texture's side. A block is matched on a window that is twice as wide.
SEARCH_REACH = 3  # blocks
GAP_COST = 10.0  # of a window with no known texel, relative to the pattern's own variance
BLANK_WEIGHT = 0.05  # An unknown texel counts so much for having no detail, so that a printed mark is seldom copied.


def filled(
    texture: Float[Tensor, "3 T T"], known: Float[Tensor, "1 T T"], hole: Float[Tensor, "1 T T"]
) -> Float[Tensor, "3 T T"]:
    """With the `hole` painted from what is `known`. Both are weights in [0, 1]."""
    block = texture.shape[-1] // BLOCKS
    area = blurred(known, block)
    smooth = inpainted((blurred(texture * known, block) * 4)[None], (area * 4)[None])[0]
    detail = _quilted((texture - smooth).cpu().numpy(), known[0].cpu().numpy(), hole[0].cpu().numpy(), block)
    return texture.lerp(smooth + torch.from_numpy(detail).to(texture), hole)


def _quilted(
    source: Float[ndarray, "3 T T"], known: Float[ndarray, "T T"], hole: Float[ndarray, "T T"], block: int
) -> Float[ndarray, "3 T T"]:
    """The blocks with most known texels come first, and each is known to those that follow."""
    side = 2 * block
    reach = 2 * SEARCH_REACH * block + side
    ramp = np.sin(np.pi * (np.arange(side) + 0.5) / side) ** 4
    feather = np.outer(ramp, ramp)
    source = source * (known > 0.1)
    grey = source.mean(0)
    # A window's value stands at its middle, and its corner lies one block up and to the left.
    clear, needed = (uniform_filter(maps, side)[block:-block, block:-block] for maps in (known, hole))
    gap_cost = GAP_COST * np.square(grey[known > 0.5]).sum() / ((known > 0.5).sum() + 1) * (1 - clear)

    total, weight = source * known, known.copy()
    corners = block * np.argwhere(needed[::block, ::block] > 0.02)
    for row, column in sorted(corners.tolist(), key=lambda corner: -clear[tuple(corner)]):
        window = np.s_[row : row + side, column : column + side]
        trust = weight[window].clip(max=1)
        target = total[:, *window].mean(0) / (weight[window] + 1e-6) * trust
        trust = trust + BLANK_WEIGHT

        top, left = (max(0, start - SEARCH_REACH * block) for start in (row, column))
        costs = gap_cost[top : row + SEARCH_REACH * block, left : column + SEARCH_REACH * block]
        around = grey[top : top + costs.shape[0] + side - 1, left : left + costs.shape[1] + side - 1]
        # Two correlations give the weighted squared difference, but for a term that is the same at every place.
        images, kernels = (
            rfft2(np.array(maps, np.float32), (reach, reach)) for maps in ([around**2, around], [trust, -2 * target])
        )
        mismatch = irfft2((images * kernels.conj()).sum(0), (reach, reach))[: costs.shape[0], : costs.shape[1]]
        down, across = np.unravel_index((mismatch / trust.sum() + costs).argmin(), costs.shape)

        copied = np.s_[top + down : top + down + side, left + across : left + across + side]
        share = feather * known[copied] * (1 - known[window])
        total[:, *window] += 4 * share * source[:, *copied]
        weight[window] += 4 * share
    return total / (weight + 0.02)
