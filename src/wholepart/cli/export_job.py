"""The work of ``split`` and ``export``: inferring each scene of some data, and exporting it to its own folder."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from wholepart.data.provenance import distinct_file_names
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError, MisfitWarning, amount
from wholepart.evaluation.predict import observed_views, read_observed
from wholepart.exporters.contents import OVERVIEW, misfit_of, planned_files, summary, write_contents, write_refusal
from wholepart.exporters.folder import NOT_3D, POSES, export_folder
from wholepart.exporters.photos import Photos
from wholepart.exporters.scale import KnownLength
from wholepart.files import Inputs
from wholepart.folders import ResultFolder, locked
from wholepart.models.base import Model
from wholepart.progress import Progress, shown
from wholepart.scene3d.scene import Scene3D
from wholepart.sfm.captures import BareCapture

Data = SceneSet | Sequence[BareCapture]

NO_CAMERAS = (
    "has no cameras, and 3D objects need a 'pose' and 'intrinsics' for each view. split finds them for a folder of "
    "photos or a video; for one photo, give --depth and --intrinsics"
)


@dataclass(frozen=True)
class ExportJob:
    model: Model
    out: Path
    scenes: list[int] | None
    observe: list[int] | None
    scale: float | KnownLength | None
    allow_misfit: bool
    force: bool

    def run(self, data: Data) -> None:
        """Prints a line for each scene. One that gets no objects does not stop the others, but fails the command."""
        self._check(data)
        targets = self._targets(data)
        failed = []
        # Jobs that each take some of the scenes may share a folder. Each scene's own is locked as it is written.
        with nullcontext() if self.scenes else locked(self.out):
            for number, target in targets.items():
                with shown(target.path.name) as progress, target.replacing() as folder:
                    has_objects, line = self._write(data, number, target, folder, progress)
                print(f"{target.path}: {line}", flush=True)
                if not has_objects:
                    failed.append(target.path.name)
        if failed:
            raise InputError(
                f"no objects were written for {len(failed)} of {amount(len(targets), 'scene')}: {', '.join(failed)}"
            )

    def _check(self, data: Data) -> None:
        """Whatever would fail for every scene."""
        if not self.model.gives_3d:
            raise InputError(NOT_3D)
        for number in self.scenes or ():
            if not 0 <= number < len(data):
                raise InputError(
                    f"scene {number} is out of range: the data has {amount(len(data), 'scene')}, numbered from 0"
                )
        if isinstance(self.scale, KnownLength) and len(self.scenes or data) > 1:
            raise InputError("a known length is of one scene; choose it with --scenes, or give --units")
        if isinstance(data, SceneSet):
            if not data.fields.keys() >= {"pose", "intrinsics"} and not _is_rgbd(data):
                raise InputError(f"{data.name} {NO_CAMERAS}")
            observed_views(data, self.observe)
        elif isinstance(self.scale, float):
            raise InputError("photos without poses have no units; give --known-length instead")

    def _targets(self, data: Data) -> dict[int, ResultFolder]:
        """Each scene's folder. All are checked before any work is spent."""
        if isinstance(data, SceneSet):
            names = distinct_file_names([data.scene_name(row) or f"scene-{row:04}" for row in range(len(data))])
            inputs = Inputs(data.source_paths())
        else:
            names = [capture.name for capture in data]
            inputs = Inputs(path for capture in data for path in capture.paths)
        numbers = self.scenes or range(len(data))
        targets = {number: export_folder(self.out / names[number], inputs, force=self.force) for number in numbers}
        for target in targets.values():
            target.check([OVERVIEW])
        return targets

    def _write(
        self, data: Data, number: int, target: ResultFolder, folder: Path, progress: Progress
    ) -> tuple[bool, str]:
        """Fills the empty `folder` for one scene. Gives whether it has the scene's objects, and a line for the user."""
        name = target.path.name
        try:
            source = self._source(data, number, target, progress)
            photos = Photos.of(source)
        except InputError as error:
            return False, f"nothing written, since {error}"
        target.check(planned_files(photos))
        observed = observed_views(source, self.observe)
        if isinstance(self.scale, KnownLength):
            self.scale.between_cameras(photos)  # A mistyped name should not cost an inference.

        progress("finding the objects", 0, 0)
        try:
            with warnings.catch_warnings(action="ignore", category=MisfitWarning):  # The scene's own line says so.
                scene = self.model.infer(read_observed(self.model, source, [0], observed)[0])
        except InputError as error:
            if target.check():  # There is no result to put in the place of the earlier one.
                return False, f"the earlier export stays, since {error}"
            return False, summary(write_refusal(folder, name, str(error), None, photos))
        assert isinstance(scene, Scene3D)

        if not self.allow_misfit and (misfit := misfit_of(scene)):
            line = summary(write_refusal(folder, name, misfit, scene, photos))
            return False, f"{line}. Look at {OVERVIEW}; --allow-misfit --force writes them all the same"
        index = write_contents(folder, name, scene, photos, self.scale or source.metres_per_unit, progress)
        flags = "--units or --known-length" if isinstance(data, SceneSet) else "--known-length"
        return True, summary(index) + ("" if index["scale"]["known"] else f" (give {flags})")

    def _source(self, data: Data, number: int, target: ResultFolder, progress: Progress) -> SceneSet:
        """One scene, with its cameras."""
        if isinstance(data, SceneSet):
            return data.subset([number])
        return data[number].posed(target.path / POSES, progress, force=self.force)


def _is_rgbd(scenes: SceneSet) -> bool:
    """One view with depth needs no pose."""
    return scenes.num_views == 1 and scenes.fields.keys() >= {"depth", "intrinsics"}
