"""A background that is a function of the ray, with a floor on which one lamp casts the objects' shadows."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import silu

from wholepart.cameras import Cameras
from wholepart.geometry.projection import extent, projection_matrices
from wholepart.rendering.floor_shadows import Lighting
from wholepart.rendering.pixels import pixel_grid
from wholepart.rendering.ray_maps import RayMaps, ground_depth
from wholepart.scene3d.gaussians import Background


@dataclass(repr=False, eq=False)
class RayBackground(Background):
    """Its colour is a three-layer perceptron of the ray plus a ground texture, as `RayMaps` says.

    It holds no shadows itself: `Blobs` draw their own on it, so that those follow every edit.
    """

    first_weight: Float[Tensor, "*S first 27"]
    first_bias: Float[Tensor, "*S first"]
    second_weight: Float[Tensor, "*S second first"]
    second_bias: Float[Tensor, "*S second"]
    colour_weight: Float[Tensor, "*S 3 second"]
    colour_bias: Float[Tensor, "*S 3"]
    texture: Float[Tensor, "*S 3 T T"]
    texture_height: Float[Tensor, "*S"]
    """Of the plane that carries the texture. On a plain floor it means nothing, and differs from `support_height`."""
    lamp_slant: Float[Tensor, "*S 2"]
    lamp_nearness: Float[Tensor, "*S"]
    shadow_darkness: Float[Tensor, "*S 2"]
    """These three are as in `Lighting`."""
    camera_distance: Float[Tensor, "*S"]
    """Of a usual camera from the origin. It is the unit of depth in the `projections`."""

    @property
    def lighting(self) -> Lighting:
        """Of a batch."""
        return Lighting(self.support_height, self.lamp_nearness, self.shadow_darkness)

    def check(self) -> None:
        if not (self.camera_distance > 0).all():
            raise ValueError("its background's camera_distance is not positive")

    def projections(self, cameras: Cameras) -> Float[Tensor, "S V 3 4"]:
        assert cameras.pose is not None
        assert cameras.intrinsics is not None
        assert cameras.size is not None
        rotation = cameras.pose[..., :3, :3]
        eye = cameras.pose[..., :3, 3]
        depth_unit = self.camera_distance.view(-1, 1, 1, 1)
        return projection_matrices(rotation, eye, cameras.intrinsics, cameras.size, depth_unit)

    def render(self, cameras: Cameras, *, bare: bool) -> tuple[Float[Tensor, "S V H W 3"], Float[Tensor, "S V H W"]]:
        assert cameras.size is not None
        image, depth = self.render_projected(self.projections(cameras), cameras.size)
        return image.movedim(2, -1), depth

    def render_projected(
        self, camera: Float[Tensor, "S V 3 4"], size: tuple[int, int], lattice: tuple[int, int] | None = None
    ) -> tuple[Float[Tensor, "S V 3 H W"], Float[Tensor, "S V H W"]]:
        """As `render`, from its `projections`. The depth is the floor's; walls have no geometry.

        A `lattice` is a smaller size at which the same view is drawn.
        """
        lattice = lattice or size
        image = RayMaps.of(camera, size, self._perceptron, self.texture, self.texture_height).image(lattice)
        xy = pixel_grid(lattice, camera.device) * extent(size, camera.device)
        depth = ground_depth(camera, xy, self.support_height) * self.camera_distance[:, None, None]
        return image, depth.unflatten(-1, lattice)

    def _perceptron(self, features: Float[Tensor, "S V P 27"]) -> Float[Tensor, "S V P 3"]:
        hidden = silu(torch.baddbmm(self.first_bias[:, None], features.flatten(1, 2), self.first_weight.mT))
        hidden = silu(torch.baddbmm(self.second_bias[:, None], hidden, self.second_weight.mT))
        colour = torch.baddbmm(self.colour_bias[:, None], hidden, self.colour_weight.mT)
        return colour.unflatten(1, features.shape[1:3])
