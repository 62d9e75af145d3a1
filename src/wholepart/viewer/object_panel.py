"""The controls that choose an object, edit the scene, and download it.

Each job is bound to the scene and the object that were shown when the user acted, however long it then waits.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from viser import ClientHandle, GuiApi, GuiEvent, ViserServer

from wholepart.scene3d.scene import Scene3D
from wholepart.viewer.canvas import Canvas
from wholepart.viewer.controls import offer, on_change, on_click
from wholepart.viewer.handles import SIDES, Arrows, CuttingPlane
from wholepart.viewer.study import Edit, Study
from wholepart.viewer.work import Job, Work

NONE = "none"
STEPS_PER_UNIT = 50  # by which an object is moved, roughly, in a canonical unit


class ObjectPanel:
    def __init__(self, server: ViserServer, work: Work, canvas: Canvas, *, is_3d: bool) -> None:
        self.work = work
        self.canvas = canvas
        self.is_3d = is_3d
        self.study: Study | None = None
        self.arrows = Arrows(server.scene, self._ask_drag)
        self.plane = CuttingPlane(server.scene)
        gui = server.gui

        with gui.add_folder("Objects"):
            self.object = on_change(gui.add_dropdown("Object", [NONE]), lambda: self.choose(self.chosen))
            with gui.add_folder(None, visible=is_3d):
                self._add_edits(gui)
        with gui.add_folder("Export", visible=is_3d):
            scale = gui.add_text("Scale", "", hint="If the data has none: its unit, such as mm, or tallest=21cm")
            self.scale = on_change(scale, work.wake)
            self.allow_misfit = on_change(gui.add_checkbox("Allow misfit", False, visible=False), work.wake)
            self.download = gui.add_button("Download the export")
        self.download.on_click(self._ask_download)
        self._enable()

    @property
    def chosen(self) -> int | None:
        return _object_in(self.object.value)

    def choose(self, k: int | None) -> None:
        """It is quick, so that it need not wait for any work, and the controls are the new object's at once."""
        self._list_objects()
        self.object.value = _option(k) if _option(k) in self.object.options else NONE
        self.other.value = self.across.value = NONE
        self._fill()
        self.work.wake()

    def choose_other(self, k: int) -> None:
        """As the object to join with."""
        if _option(k) in self.other.options:
            self.other.value = _option(k)

    def show(self, study: Study) -> None:
        """Sets the controls by the scene. While edits are waiting, they keep what the user has entered."""
        if study is not self.study:
            self.study = study
            self.allow_misfit.value = False
            self.scale.value = ""
            self.shift.step = float(f"{study.frame.unit / STEPS_PER_UNIT:.0e}")
            self.shift.precision = max(0, 1 - math.floor(math.log10(self.shift.step)))
            self.choose(None if self.is_3d else next(iter(study.state.edits), None))
        if self.work.is_empty:
            self._list_objects()
            self._fill()

    def show_handles(self) -> None:
        """Once the canvas shows the scene."""
        k = self.chosen
        canvas = self.canvas
        is_shown = canvas.root.visible and k in canvas.objects and canvas.objects[k].visible
        is_cutting = is_shown and self.across.value != NONE
        self.across.disabled = not is_shown
        self.cut.disabled = not is_cutting
        self.plane.controls.visible = is_cutting
        self.arrows.controls.visible = is_shown and not is_cutting
        if k is not None and is_shown and self.work.is_empty:
            self.arrows.show_at(canvas.objects[k].position, canvas.radii[k])

    def _add_edits(self, gui: GuiApi) -> None:
        shift = gui.add_vector3("Moved by", (0.0, 0.0, 0.0), hint="In the data's world and units")
        self.shift = on_change(shift, lambda: self._ask_edit(shift=self.shift.value))
        turn = gui.add_slider("Turned by", -180, 180, 1, 0)
        self.turn = on_change(turn, lambda: self._ask_edit(degrees=self.turn.value))
        hidden = gui.add_checkbox("Hidden", False, hint="A hidden object is not exported")
        self.hidden = on_change(hidden, lambda: self._ask_edit(hidden=self.hidden.value))
        self.copy = on_click(gui.add_button("Copy"), partial(self._ask, Study.copy, "Copying"))
        self.drop = on_click(gui.add_button("Drop"), partial(self._ask, Study.drop, "Dropping"))
        other = gui.add_dropdown("Join with", [NONE], hint="Or shift-click the other object")
        self.other = on_change(other, self._enable)
        self.join = on_click(gui.add_button("Join"), self._ask_join)
        across = gui.add_dropdown("Cut across", [NONE, *SIDES], hint="Places a plane, which you can then drag")
        self.across = on_change(across, self._ask_plane)
        self.cut = on_click(gui.add_button("Cut"), self._ask_cut)
        self.undo = on_click(gui.add_button("Undo", color="gray"), self._ask_undo)

    def _list_objects(self) -> None:
        offer(self.object, [NONE, *map(_option, self.study.state.edits if self.study else ())])

    def _fill(self) -> None:
        edits = self.study.state.edits if self.study else {}
        edit = Edit() if self.chosen is None else edits.get(self.chosen, Edit())
        self.shift.value = edit.shift
        self.turn.value = edit.degrees
        self.hidden.value = edit.hidden
        offer(self.other, [NONE, *(_option(k) for k in edits if k != self.chosen and not edits[k].hidden)])
        self._enable()

    def _enable(self) -> None:
        study = self.study
        is_chosen = self.chosen is not None
        self.object.disabled = len(self.object.options) == 1
        self.hidden.disabled = self.drop.disabled = not is_chosen
        for control in (self.shift, self.turn, self.copy):
            control.disabled = not is_chosen or self.hidden.value
        self.other.disabled = self.copy.disabled or len(self.other.options) == 1
        self.join.disabled = self.other.disabled or self.other.value == NONE
        if not is_chosen:
            self.across.value = NONE
            self.across.disabled = True
            self.cut.disabled = True
        self.undo.disabled = study is None or not study.history
        self.allow_misfit.visible = study is not None and not study.fits
        self.download.disabled = study is None or not (study.fits or self.allow_misfit.value)
        self.scale.disabled = self.download.disabled

    def _ask(self, change: Callable[[Study, int], int | None], busy: str = "", key: object = None) -> None:
        """For a change to the chosen object. An object that it makes is chosen next, unless the user has moved on."""
        study = self.study
        k = self.chosen
        if study is None or k is None:
            return

        def run() -> None:
            new = change(study, k)
            if new is not None and (self.study, self.chosen) == (study, k):
                self.choose(new)

        self.work.put(Job(run, busy, key=key and (study, k, key)))

    def _ask_edit(self, **changes: Any) -> None:
        self._ask(partial(Study.edit, **changes), key=tuple(changes))

    def _ask_drag(self) -> None:
        if self.study is not None and (k := self.chosen) is not None and k in self.canvas.centres:
            way = self.study.frame.transform[:3, :3].numpy() @ (self.arrows.controls.position - self.canvas.centres[k])
            self._ask_edit(shift=tuple(np.round(way, self.shift.precision + 1).tolist()))

    def _ask_join(self) -> None:
        if (other := _object_in(self.other.value)) is not None:
            self._ask(partial(Study.join, other=other), "Joining")

    def _ask_plane(self) -> None:
        side = self.across.value

        def place(study: Study, k: int) -> None:
            if side != NONE and isinstance(study.scene, Scene3D):
                self.plane.place(study.scene.gaussians_of(k), side)

        self._ask(place)

    def _ask_cut(self) -> None:
        point, normal = self.plane.point_and_normal
        self._ask(partial(Study.cut, point=point, normal=normal), "Cutting")

    def _ask_undo(self) -> None:
        if self.study is not None:
            self.work.put(Job(self.study.undo))

    async def _ask_download(self, event: GuiEvent) -> None:
        if self.study is not None and event.client is not None:
            self.work.put(Job(partial(_send, event.client, self.study, self.scale.value), "Exporting", key=self.study))


def _send(client: ClientHandle, study: Study, scale: str) -> None:
    client.send_file_download(f"{study.original.name}.zip", study.archive(scale), save_immediately=True)


def _option(k: int | None) -> str:
    return NONE if k is None else str(k + 1)


def _object_in(option: str) -> int | None:
    return None if option == NONE else int(option) - 1
