"""What ``split`` and ``export`` share: their options, and the reading of an RGB-D pair."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

from wholepart.cli.common import Force, Iterations, NoDepth, Observe, Region, Support, load_model, number_list
from wholepart.errors import InputError
from wholepart.files import expanded

if TYPE_CHECKING:
    from wholepart.cli.export_job import ExportJob
    from wholepart.data.scene_set import SceneSet


@dataclass(frozen=True)
class ExportOptions:
    out: Annotated[Path, tyro.conf.arg(metavar="DIR")]
    """The folder, which gets a subfolder for each scene."""
    scenes: Annotated[str | None, tyro.conf.arg(metavar="0,1")] = None
    """The scenes to export. By default all."""
    observe: Observe = None
    iterations: Iterations = None
    no_depth: NoDepth = False
    support: Support = None
    region: Region = None
    units: Annotated[str | None, tyro.conf.arg(metavar="mm")] = None
    """The unit of the poses, where the data does not say: m, cm, mm, in, ft, or a length such as 2.5cm."""
    known_length: Annotated[str | None, tyro.conf.arg(metavar="tallest=21cm")] = None
    """Sets the scale by the height of the tallest object, the longest side of one (object-3=120mm), or the distance
    between two photos' cameras (IMG_1,IMG_9=0.5m)."""
    depth: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """With one picture as DATA: its depth map."""
    intrinsics: Annotated[str | None, tyro.conf.arg(metavar="FX,FY,CX,CY")] = None
    """With --depth: the lens in pixels, the nine numbers of OpenCV's K, or a calibration file."""
    depth_scale: Annotated[float | None, tyro.conf.arg(metavar="0.001")] = None
    """With --depth: the metres in one stored unit. By default the calibration file's, or else millimetres."""
    convention: Literal["opengl", "opencv"] | None = None
    """With --depth: the camera's axes, which become the world's. By default OpenGL's."""
    allow_misfit: bool = False
    """Write the objects even of a scene that does not explain its views."""
    force: Force = False

    def job(self, run: str, slots: int | None = None) -> "ExportJob":
        from wholepart.cli.export_job import ExportJob
        from wholepart.exporters.folder import stated_scale
        from wholepart.exporters.scale import metres_in

        scale = stated_scale(None if self.units is None else metres_in(self.units), self.known_length)
        hints = {"support": self.support, "region": self.region}
        model = load_model(run, slots=slots, iterations=self.iterations, no_depth=self.no_depth, **hints)
        scenes = number_list(self.scenes)
        observe = number_list(self.observe)
        return ExportJob(model, expanded(self.out), scenes, observe, scale, self.allow_misfit, self.force)

    def rgbd_pair(self, colour: str) -> "SceneSet | None":
        """None unless the flags give one."""
        from wholepart.data.readers.rgbd import read_rgbd

        if all(flag is None for flag in (self.depth, self.intrinsics, self.depth_scale, self.convention)):
            return None
        if self.depth is None or self.intrinsics is None:
            raise InputError("an RGB-D pair needs both --depth FILE and --intrinsics FX,FY,CX,CY")
        if self.units is not None:
            raise InputError("an RGB-D pair has no poses for --units; give the unit of its depth as --depth-scale")
        lens: list[float] | str
        try:
            lens = number_list(self.intrinsics.translate(str.maketrans("[]();", "     ")), float) or []
        except InputError:
            lens = self.intrinsics
        return read_rgbd(colour, self.depth, lens, self.depth_scale, convention=self.convention or "opengl")


Options = Annotated[ExportOptions, tyro.conf.arg(name="")]
