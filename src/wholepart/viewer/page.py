"""The viewer's controls. Their callbacks only queue work; one loop does it, and then draws once."""

import math
import time
from collections.abc import Callable
from html import escape
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

import numpy as np
import torch
from PIL import Image
from viser import ClientHandle, ViserServer

from wholepart.cameras import view_indices
from wholepart.data.readers.files import load
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError
from wholepart.geometry.frame import Frame
from wholepart.images import fit_inside
from wholepart.training.monitor import CURVES
from wholepart.viewer.following import Follower
from wholepart.viewer.study import Study, training_frame
from wholepart.viewer.viewport import Vector, Viewport

MODES, SOLID = ["image", "labels", "depth", "single object", "uncertainty"], "3D objects"
POLL_SECONDS, THUMBNAIL, MAX_THUMBNAILS = 1.0, 96, 8


class Page:
    def __init__(self, server: ViserServer, run: Follower, data: SceneSet | None) -> None:
        self.server, self.run, self.work = server, run, SimpleQueue[Callable[[], object]]()
        model = run.model
        if data is None and not model.generative and not model.single_view:
            raise InputError(f"{model.name} cannot sample scenes of its own; name the DATA to look at")
        self.data = data and data.shrunk(max(128, model.config.resolution))
        self.solid = model.gives_3d
        self.source: Callable[[], Study] = self._from_data if data else self._invented
        self.study: Study | None = Study.invented(model, 0, 0) if model.generative else None
        """None until a model that cannot sample has been given views that it can take."""
        self.described = self.study
        self.problem = ""
        self._add_controls()
        if self.study is None:
            self.problem = self._attempt(self._reload)
        else:
            self.work.put(self._reload)
        self.viewport = Viewport(
            server, model, self.study, lambda k: self.work.put(lambda: self._choose(k)), self._dragged
        )

        @server.on_client_connect
        def _(client: ClientHandle) -> None:
            client.camera.on_update(lambda _: self.work.put(lambda: None))
            self.work.put(lambda: None)

    def serve(self, stop: Event) -> None:
        polled = 0.0
        while not stop.is_set():
            if time.monotonic() - polled > POLL_SECONDS:
                polled = time.monotonic()
                if problem := self._attempt(self._follow):
                    self.progress.content = _text(problem)
            try:
                jobs = [self.work.get(timeout=POLL_SECONDS / 4)]
            except Empty:
                continue
            jobs += [self.work.get() for _ in range(self.work.qsize())]
            for job in reversed(dict.fromkeys(reversed(jobs))):  # a job that was queued again runs once
                self.problem = self._attempt(job) or self.problem
            problem = self._attempt(self._draw) or self.problem
            self.status.content = _text(self.study.caption if self.study else "") + _text(problem, "firebrick")
            self.server.flush()

    def _add_controls(self) -> None:
        gui, model, data = self.server.gui, self.run.model, self.data
        self.status = gui.add_html("")
        self.mode = self._on(gui.add_dropdown("Show", [SOLID] * self.solid + MODES), lambda: None)
        self.side = self._on(gui.add_dropdown("Pixels", ["64", "128", "256", "512"], initial_value="128"), lambda: None)
        self.inset = gui.add_image(np.zeros((1, 1, 3), np.uint8), label="The model's image", visible=self.solid)
        with gui.add_folder("Data", visible=bool(data) or model.single_view):
            views = data.num_views if data else 1
            usual = ",".join(map(str, range(0, views, max(1, views // 3))[: 1 if model.single_view else 3]))
            last = len(data) - 1 if data else 0
            self.number = self._on(
                gui.add_number("Scene", 0, min=0, max=last, step=1, visible=bool(data)), self._use_data
            )
            self.observed = self._on(gui.add_text("Observed views", usual, visible=views > 1), self._use_data)
            if model.single_view:
                self.upload = gui.add_upload_button("Upload an image", mime_type="image/*")
                self.upload.on_upload(lambda _: self.work.put(self._use_upload))
            self.seen = gui.add_image(np.zeros((1, 1, 3), np.uint8), label="Observed")
        with gui.add_folder("Objects"):
            self.layers = gui.add_image(np.zeros((1, 1, 3), np.uint8), label="Front to back", visible=model.single_view)
            self.object = self._on(gui.add_dropdown("Object", ["none"]), lambda: self._choose(self.chosen))
            step = _step(training_frame(model))
            self.shift = self._on(gui.add_vector3("Moved by", (0, 0, 0), step=step, visible=self.solid), self._edit)
            self.turn = self._on(gui.add_slider("Turned by", -180, 180, 1, 0, visible=self.solid), self._edit)
            self.hidden = self._on(gui.add_checkbox("Hidden", False, visible=self.solid), self._edit)
            gui.add_button("Copy", visible=self.solid).on_click(lambda _: self.work.put(self._copy))
            download = gui.add_button("Download the export", visible=self.solid)
            download.on_click(lambda event: self.work.put(lambda: self._download(event.client)))
        with gui.add_folder("Invent", visible=model.generative):
            gui.add_button("Invent a scene").on_click(lambda _: self.work.put(self._invent))
            self.seed = self._on(gui.add_number("Seed", 0, min=0, max=10**9, step=1), self._use_invented)
            slides = self.study is not None and self.study.base.global_latent is not None
            self.blend = self._on(
                gui.add_slider("Towards the next", 0.0, 1.0, 0.02, 0.0, visible=slides), self._use_invented
            )
        with gui.add_folder("Training"):
            self.progress = gui.add_html("")
            self.curves = gui.add_image(np.zeros((1, 1, 3), np.uint8), visible=False)

    def _on(self, control: Any, job: Callable[[], object]) -> Any:
        """Only the user's changes count, not the page's own."""
        control.on_update(lambda event: self.work.put(job) if event.client else None)
        return control

    @staticmethod
    def _attempt(job: Callable[[], object]) -> str:
        try:
            job()
        except (InputError, OSError) as error:
            return str(error)
        return ""

    @property
    def chosen(self) -> int | None:
        return int(self.object.value) - 1 if self.object.value.isdigit() else None

    def _from_data(self) -> Study:
        assert self.data is not None
        words, scene = (
            self.observed.value.replace(",", " ").split(),
            min(max(int(self.number.value), 0), len(self.data) - 1),
        )
        if not all(word.isdecimal() for word in words):
            raise InputError(f"cannot read {self.observed.value!r} as views; list them as in 0,3,6")
        views = view_indices(map(int, words), self.data.num_views)
        return Study.inferred(self.run.model, self.data.views([scene], views)[0])

    def _invented(self) -> Study:
        return Study.invented(self.run.model, int(self.seed.value), self.blend.value)

    def _use_data(self) -> None:
        self._reload(self._from_data)

    def _use_invented(self) -> None:
        self._reload(self._invented)

    def _use_upload(self) -> None:
        file = self.upload.value
        self._reload(lambda: Study.uploaded(self.run.model, file.name, file.content))

    def _invent(self) -> None:
        self.seed.value, self.blend.value = self.seed.value + 1, 0.0
        self._use_invented()

    def _reload(self, source: Callable[[], Study] | None = None) -> None:
        self.study, self.source, self.problem = (source or self.source)(), source or self.source, ""
        self.shift.step = _step(self.study.frame)
        self.shift.precision = max(0, -math.floor(math.log10(self.shift.step)))
        self._choose(None if self.solid else next(iter(self.study.edits), None))

    def _choose(self, k: int | None) -> None:
        if self.study is None:
            return
        self.object.options = ["none", *(str(row + 1) for row in self.study.edits)]
        self.object.value = "none" if k is None or k not in self.study.edits else str(k + 1)
        if k in self.study.edits:
            edit = self.study.edits[k]
            self.shift.value, self.turn.value, self.hidden.value = edit.shift, edit.degrees, edit.hidden
        for control in (self.shift, self.turn, self.hidden):
            control.disabled = self.chosen is None

    def _edit(self) -> None:
        if self.study is not None and self.chosen is not None:
            edit = self.study.edits[self.chosen]
            edit.shift, edit.degrees, edit.hidden = self.shift.value, self.turn.value, self.hidden.value
            self.study.apply_edits()

    def _dragged(self, place: Vector) -> None:
        if (k := self.chosen) in self.viewport.centres:
            self.shift.value = self.viewport.shift_to(k, place)
            self.work.put(self._edit)

    def _copy(self) -> None:
        if self.study is not None and self.chosen is not None:
            self._choose(self.study.copy(self.chosen))

    def _download(self, client: ClientHandle | None) -> None:
        if self.study is not None and client is not None:
            client.send_file_download("scene.zip", self.study.archive(), save_immediately=True)

    def _follow(self) -> None:
        """An edited scene is left as it is, so that a new checkpoint loses none of the user's work."""
        if self.run.refresh() and (self.study is None or self.study.scene is self.study.base):
            self.work.put(self._reload)
        if self.run.changed(CURVES):
            self.curves.image, self.curves.visible = np.asarray(load(self.run.folder / CURVES)), True
        self.progress.content = _text(self.run.progress())

    def _draw(self) -> None:
        if self.study is None:
            return
        model, study, mode, side = self.study.model, self.study, self.mode.value, int(self.side.value)
        chosen = next(iter(study.edits), None) if self.chosen is None else self.chosen
        for client in self.server.get_clients().values():
            aspect = 1.0 if mode == SOLID else client.camera.aspect
            if model.single_view:
                cameras = study.base.cameras.resized(*fit_inside(study.base.cameras.size or (1, 1), side))
            else:
                cameras = self.viewport.cameras(study, client.camera, side, aspect)
            picture = _bytes(study.picture(mode, cameras, chosen))
            if mode == SOLID:
                self.inset.image = picture
            client.scene.set_background_image(None if mode == SOLID else _framed(picture, aspect), "png")
            client.flush()
        self.inset.visible = mode == SOLID
        self.server.flush()
        self.viewport.show(study, self.chosen, solid=mode == SOLID)
        if study is not self.described:
            self._describe(study)

    def _describe(self, study: Study) -> None:
        self.described, self.seen.visible = study, study.seen is not None
        if study.seen is not None:
            self.seen.image = _strip(study.seen.image[study.seen.valid])
        if study.model.single_view:
            scene = study.scene.batched()
            rendering = scene.render(scene.cameras.resized(*fit_inside(scene.cameras.size or (1, 1), THUMBNAIL)))
            self.layers.image = _strip(rendering.single_objects(scene.present, on_background=True)[0])


def _step(frame: Frame) -> float:
    """By which an object is moved: a round number of world units."""
    return float(f"{frame.unit / 50:.0e}")


def _text(text: str, colour: str = "inherit") -> str:
    return (
        f'<div style="padding: 0 0.8em 0.4em; font-size: 0.85em; color: {colour}">{escape(text)}</div>' if text else ""
    )


def _bytes(picture: torch.Tensor) -> np.ndarray:
    return (255 * picture).round().byte().cpu().numpy()


def _framed(picture: np.ndarray, aspect: float) -> np.ndarray:
    """With margins, since the canvas stretches its background to its own shape."""
    height, width = picture.shape[:2]
    rows, columns = (
        max(0, round(spare / 2)) for spare in (width / max(aspect, 0.1) - height, height * min(aspect, 10) - width)
    )
    return np.pad(picture, [(rows, rows), (columns, columns), (0, 0)], constant_values=235)


def _strip(pictures: torch.Tensor) -> np.ndarray:
    """Side by side, with room for at least four."""
    size = fit_inside((pictures.shape[1], pictures.shape[2]), THUMBNAIL)
    strip = Image.new("RGB", ((size[1] + 2) * max(4, len(pictures[:MAX_THUMBNAILS])), size[0]), "white")
    for i, picture in enumerate(_bytes(pictures[:MAX_THUMBNAILS])):
        strip.paste(Image.fromarray(picture).resize(size[::-1]), (i * (size[1] + 2), 0))
    return np.asarray(strip)
