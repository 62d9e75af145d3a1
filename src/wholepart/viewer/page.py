"""The viewer's page: its panels, and the one loop that does their work and then draws."""

import time
from collections.abc import Callable
from functools import partial
from threading import Event

import numpy as np
from viser import ClientHandle, GuiEvent, SceneClickEvent, ViserServer

from wholepart.data.readers.files import load
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError
from wholepart.training.monitor import CURVES
from wholepart.viewer import markup
from wholepart.viewer.canvas import MESHES, SPLATS, Canvas
from wholepart.viewer.controls import on_change
from wholepart.viewer.following import CheckpointWatcher
from wholepart.viewer.library import Library
from wholepart.viewer.object_panel import ObjectPanel
from wholepart.viewer.pictures import MODES, UNCERTAINTY
from wholepart.viewer.source_panel import Data, SourcePanel
from wholepart.viewer.study import POSTERIOR_SAMPLES, Study
from wholepart.viewer.tab import Tab, far_view, home_view
from wholepart.viewer.work import Job, Work, attempt

POLL_SECONDS = 1.0
WAIT_SECONDS = 0.1
SIDES = ("64", "128", "256", "512")
USUAL_SIDE = "128"


class Page:
    def __init__(
        self, server: ViserServer, run: CheckpointWatcher | None, data: Data | None, observe: str | None = None
    ) -> None:
        """Exported scenes need no `run`. `observe` lists the views that the model sees at first."""
        model = run.model if run else None
        if model is not None and data is None and not model.generative and not model.single_view:
            raise InputError(f"{model.name} cannot sample scenes of its own; name the DATA to look at")
        is_3d = model is None or model.gives_3d
        if model is not None and isinstance(data, SceneSet) and not is_3d:
            data = data.shrunk(max(int(USUAL_SIDE), model.config.resolution))
        self.server = server
        self.run = run
        self.work = Work()
        self.library = Library(model)
        self.tabs: dict[int, Tab] = {}
        self.problem = ""
        """What went wrong with the last thing that the user asked for."""

        gui = server.gui
        self.status = gui.add_html("")
        self.busy = gui.add_html(markup.busy_sign(""))
        self.mode = on_change(gui.add_dropdown("Show", [SPLATS, MESHES] * is_3d + list(MODES)), self._ask_mode)
        self.side = on_change(gui.add_dropdown("Pixels", SIDES, initial_value=USUAL_SIDE), self.work.wake)
        if model is None or not model.single_view:
            gui.add_button("Reset the camera", color="gray").on_click(self._look(home_view))
        if is_3d:
            gui.add_button("See all the cameras", color="gray").on_click(self._look(far_view))
        self.canvas = Canvas(server.scene)
        self.objects = ObjectPanel(server, self.work, self.canvas, is_3d=is_3d)
        self.sources = SourcePanel(gui, self.work, self.library, data, observe)
        with gui.add_folder("Training", visible=run is not None):
            self.progress = gui.add_html("")
            self.curves = gui.add_image(np.zeros((1, 1, 3), np.uint8), visible=False)

        server.on_client_connect(self._connect)
        if is_3d:
            server.scene.on_click()(self._ask_pick)
            server.scene.on_click(modifier="shift")(self._ask_pick)
        self.sources.ask_again()

    @property
    def study(self) -> Study | None:
        return self.library.study

    def serve(self, stop: Event) -> None:
        polled = 0.0
        while not stop.is_set():
            if time.monotonic() - polled > POLL_SECONDS:
                polled = time.monotonic()
                if problem := attempt(self._follow):
                    self.progress.content = markup.line(problem)
            if self.work.wait(WAIT_SECONDS):
                self.step()

    def step(self) -> None:
        """Does the work that is due, and draws the page."""
        problems = []
        while job := self.work.take():
            if job.busy:
                self._say_busy(job.busy)
            problems.append(attempt(job.run))
        if problems:
            self.problem = next(filter(None, reversed(problems)), "")
        self.problem = attempt(self._draw) or self.problem
        self._say_status()
        self._ask_sample()
        if self.work.is_empty:
            self._say_busy("")

    def _draw(self) -> None:
        self.sources.show()
        if (study := self.study) is None:
            return
        if self.objects.study is None or self.objects.study.frame.axes != study.frame.axes:
            self._go_home(study)
        self.objects.show(study)
        mode = self.mode.value
        chosen = self.objects.chosen
        if self.canvas.needs_meshing(study, mode):
            self._say_busy("Meshing")
        self.canvas.show(study, mode, chosen)
        self.objects.show_handles()
        for tab in self._open_tabs():
            tab.draw(study, mode, int(self.side.value), chosen)

    def _go_home(self, study: Study) -> None:
        """For the first scene, and for one in another frame. Tabs that are opened later start there too."""
        eye, fov = home_view(study)
        self.server.initial_camera.position = eye
        self.server.initial_camera.fov = fov
        self.server.initial_camera.look_at = (0, 0, 0)
        for tab in self._open_tabs():
            tab.look_from(eye, fov)

    def _ask_mode(self) -> None:
        """Drawing does all the work. As a job, it also clears the last problem."""
        self.work.put(Job(lambda: None))

    def _ask_sample(self) -> None:
        """One sample at a time, since each costs an inference, and the user may want something else meanwhile."""
        study = self.study
        is_idle = self.work.is_empty and not self.problem
        if study and self.mode.value == UNCERTAINTY and study.lacks_posterior_samples and is_idle:
            busy = f"Sampling the posterior, {len(study.posterior_samples) + 1} of {POSTERIOR_SAMPLES}"
            self.work.put(Job(study.add_posterior_sample, busy))

    def _say_busy(self, text: str) -> None:
        if (sign := markup.busy_sign(text)) != self.busy.content:
            self.busy.content = sign
            self.server.flush()

    def _say_status(self) -> None:
        study = self.study
        source = self.library.source
        lines = []
        if study is not None and source is not None:
            lines.append(markup.line(f"{source.title}: {study.caption}"))
            lines.append(markup.line(study.original.note))
            if study.scene.fit is not None and (cause := study.scene.fit.cause):
                lines.append(markup.line(f"The scene does not explain its views: {cause}.", "chocolate"))
        self.status.content = "".join(lines) + markup.line(self.problem, "firebrick")

    def _open_tabs(self) -> list[Tab]:
        clients = self.server.get_clients()
        for number in self.tabs.keys() - clients.keys():
            del self.tabs[number]
        for number in clients.keys() - self.tabs.keys():
            self.tabs[number] = Tab(clients[number], order=self.side.order + 0.5)
        return list(self.tabs.values())

    async def _connect(self, client: ClientHandle) -> None:
        client.camera.on_update(lambda _: self.work.wake())
        self.work.wake()

    def _look(self, view: Callable[[Study], tuple[np.ndarray, float]]) -> Callable[[GuiEvent], None]:
        """For a button that moves the camera of the tab in which it is pressed."""

        def look(event: GuiEvent) -> None:
            if self.study is not None and event.client_id in self.tabs:
                self.tabs[event.client_id].look_from(*view(self.study))
                self.work.wake()

        return look

    def _ask_pick(self, event: SceneClickEvent) -> None:
        if self.objects.study is not None and event.client_id in self.tabs:
            self.work.put(Job(partial(self._pick, self.tabs[event.client_id], self.objects.study, event)))

    def _pick(self, tab: Tab, study: Study, click: SceneClickEvent) -> None:
        k = tab.object_at(study, click.screen_pos)
        if k is None or k == self.objects.chosen or study is not self.objects.study:
            return
        if click.modifier and self.objects.chosen is not None:
            self.objects.choose_other(k)
        else:
            self.objects.choose(k)

    def _follow(self) -> None:
        if self.run is None:
            return
        if self.run.refresh():
            self.library.model = self.run.model
            self.sources.ask_again()
        if self.run.changed(CURVES):
            self.curves.image = np.asarray(load(self.run.folder / CURVES))
            self.curves.visible = True
        self.progress.content = markup.line(self.run.progress())
