"""Refines the surfaces against the photos, the image network's silhouettes and the depth, through the splatter."""

from dataclasses import replace

import torch

from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.colouring import Drawing, coloured
from wholepart.models.tabletop3d.surfaces import Surfaces

STEPS_PER_ROUND = 8
RATE = 0.05
PHOTO, SILHOUETTE, DEPTH, STIFFNESS = 10.0, 0.5, 0.3, 0.1
OUTLIER = 0.03
SMOOTH = 6
EPS = 0.02
CROUNDS = 1
FINE = 0.0


def refined(surfaces: Surfaces, capture: Capture, backdrop, foreground_logit, known, iterations: int) -> Surfaces:
    n = len(surfaces.vertices)
    offset = torch.zeros(n)
    m, v = torch.zeros(n), torch.zeros(n)
    step = 0
    fgmap = torch.zeros(len(capture), 2, *capture.cameras.size)
    fgmap[: len(known), 0] = foreground_logit.sigmoid()
    fgmap[: len(known), 1] = known.float()
    for start in range(0, iterations, STEPS_PER_ROUND):
        splats = surfaces.moved(offset).splats()
        drawing = Drawing.of(splats, capture.cameras)
        splats = coloured(splats, drawing, capture.image, backdrop, torch.ones_like(backdrop[:, :1]), CROUNDS)
        fp, ov = drawing.footprints, drawing.overlaps
        colour = splats.colour_towards(capture.cameras.eyes[fp.view], fp.gaussian)
        h, w = capture.cameras.size
        M = torch.tensor([[w / 2, 0, w / 2], [0, h / 2, h / 2], [0, 0, 1]]) @ capture.cameras.matrices()[..., :3]
        along = (M @ surfaces.normals.T)[fp.view, :, fp.gaussian].T
        jac = (along[:2] - fp.shape[:2] * along[2]) / fp.depth
        observed, behind = drawing.at_fragments(capture.image), drawing.at_fragments(backdrop)
        fg, kn = drawing.at_fragments(fgmap)
        lead = (ov.first == torch.arange(len(ov.first))).float()
        if capture.depth is not None:
            sensed = drawing.at_fragments(capture.depth[:, None])[0]
        base = offset.clone()
        for _ in range(min(STEPS_PER_ROUND, iterations - start)):
            with torch.enable_grad():
                d = offset.clone().requires_grad_()
                moved = (d - base).index_select(0, fp.gaussian)
                weight, opacity = ov.weights(replace(fp, shape=torch.cat([fp.shape[:2] + jac * moved, fp.shape[2:]])))
                share = ov.composite(opacity)
                values = colour if capture.depth is None else torch.cat([colour, (fp.depth + along[2] * moved)[None]])
                b = ov.blend(weight, values)
                px = drawing.over_pixel(torch.cat([share * b[:3], share[None]]))
                err = (px[:3] + (1 - px[3]) * behind - observed).square().sum(0)
                loss = (lead * (PHOTO * (err + OUTLIER**2).sqrt() + SILHOUETTE * kn * (px[3] - fg).square())).sum()
                if capture.depth is not None:
                    loss = (
                        loss
                        + DEPTH
                        * (share.detach() ** 4 * (sensed > 0) * (((b[3] - sensed) / 0.5).square()).log1p()).sum()
                    )
                g = torch.autograd.grad(loss, d)[0]
            g = surfaces.smoothed(g[:, None], SMOOTH)[:, 0] + FINE * g + STIFFNESS * offset
            step += 1
            m.lerp_(g, 0.4)
            v.lerp_(g * g, max(0.1, 1 / step))
            u = m / (v.sqrt() + EPS)
            offset = offset - RATE * (1 - 0.7 * step / iterations) * surfaces.smoothed(u[:, None], 2)[:, 0]
    return surfaces.moved(offset)
