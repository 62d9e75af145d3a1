"""The controls that choose a scene: of the data or of an export, uploaded, sampled, or edited earlier."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from viser import GuiApi

from wholepart.cameras import view_indices
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError
from wholepart.models.base import Model
from wholepart.viewer.controls import in_order, offer, on_change, on_click
from wholepart.viewer.library import Library
from wholepart.viewer.morphing import can_morph
from wholepart.viewer.pictures import layers_strip, strip
from wholepart.viewer.sources import DataScene, SampledScene, SavedScene, Source, Upload
from wholepart.viewer.study import Study
from wholepart.viewer.work import TYPING_PAUSE, Job, Work

Data = SceneSet | Sequence[Path]
"""Views to infer scenes from, or the folders of exported scenes."""

MAX_SEED = 10**9
CHOOSE = "choose one"


class SourcePanel:
    def __init__(self, gui: GuiApi, work: Work, library: Library, data: Data | None, observe: str | None) -> None:
        self.work = work
        self.library = library
        self.data = data
        self._data_source: Source | None = None
        """The data's scene that was shown last."""
        self._pictured: Study | None = None
        self._edited: dict[str, Source] = {}
        model = library.model
        self.edited = on_change(gui.add_dropdown("Edited scenes", [CHOOSE], visible=False), self._ask_edited)
        takes_uploads = model is not None and model.single_view
        with gui.add_folder("Data", visible=bool(data) or takes_uploads):
            self._add_data_controls(gui, observe)
            if takes_uploads:
                self.upload = gui.add_upload_button("Upload an image", mime_type="image/*")
                self.upload.on_upload(in_order(self._ask_upload))
            blank = np.zeros((1, 1, 3), np.uint8)
            self.seen = gui.add_image(blank, label="Observed", visible=False)
            self.layers = gui.add_image(blank, label="Front to back", visible=False)
        if model is not None and model.generative:
            with gui.add_folder("Sample"):
                self._add_sampling_controls(gui, model)

    def ask_again(self) -> None:
        """For the scene that is shown, as the model's present weights give it; or else for a first scene."""
        if self.library.source is not None:
            self.work.put(Job(self.library.reopen))
        elif self.data:
            self._ask_data()
        elif self.library.model is not None and self.library.model.generative:
            self._ask_sample()

    def show(self) -> None:
        """Sets the controls and the pictures by the scene that is shown."""
        source = self.library.source
        study = self.library.study
        self.back.disabled = isinstance(source, DataScene)
        self._edited = {other.title: other for other in self.library.edited if other != source}
        offer(self.edited, [CHOOSE, *self._edited])
        self.edited.value = CHOOSE
        self.edited.visible = bool(self._edited)
        if study is None or study is self._pictured:
            return
        self._pictured = study
        thumbnails = study.original.thumbnails
        self.seen.visible = thumbnails is not None
        self.layers.visible = study.scene.is_flat
        if thumbnails is not None:
            self.seen.image = strip(thumbnails)
        if study.scene.is_flat:
            self.layers.image = layers_strip(study.scene)

    def _add_data_controls(self, gui: GuiApi, observe: str | None) -> None:
        data = self.data
        model = self.library.model
        ask = partial(self._ask_data, TYPING_PAUSE)
        last = len(data) - 1 if data else 0
        number = gui.add_number("Scene", 0, min=0, max=last, step=1, visible=bool(data), disabled=not last)
        self.number = on_change(number, ask)
        views = data.num_views if isinstance(data, SceneSet) else 1
        first = _usual_views(model, views) if observe is None else observe
        observed = gui.add_text("Observed views", first, hint="Such as 0,3,6, or all", visible=views > 1)
        self.observed = on_change(observed, ask)
        has_other_scenes = model is not None and (model.generative or model.single_view)
        back = gui.add_button("Back to the data's scene", visible=bool(data) and has_other_scenes)
        self.back = on_click(back, lambda: self._go_to(self._data_source) if self._data_source else self._ask_data())

    def _add_sampling_controls(self, gui: GuiApi, model: Model) -> None:
        on_click(gui.add_button("Invent a scene"), self._ask_next_sample)
        self.seed = on_change(gui.add_number("Seed", 0, min=0, max=MAX_SEED, step=1), self._ask_sample)
        blend = gui.add_slider("Towards the next", 0.0, 1.0, 0.02, 0.0, visible=can_morph(model.sample(1, seed=0)))
        self.blend = on_change(blend, self._ask_sample)

    def _ask(self, source: Callable[[], Source], busy: str, delay: float = 0.0) -> None:
        """Only the last of several requests in a row is served."""
        self.work.put(Job(lambda: self._open(source()), busy, key=self, delay=delay))

    def _open(self, source: Source) -> None:
        self.library.open(source)
        if isinstance(source, DataScene):
            self._data_source = source

    def _ask_data(self, delay: float = 0.0) -> None:
        busy = "Finding the objects" if isinstance(self.data, SceneSet) else "Opening the scene"
        self._ask(partial(self._source_in_data, int(self.number.value), self.observed.value), busy, delay)

    def _source_in_data(self, number: int, views: str) -> Source:
        assert self.data is not None
        if not 0 <= number < len(self.data):
            raise InputError(f"There is no scene {number}; they are numbered from 0 to {len(self.data) - 1}.")
        if not isinstance(self.data, SceneSet):
            return SavedScene(self.data[number])
        words = views.lower().replace(",", " ").split()
        if words in ([], ["all"]):
            return DataScene(self.data, number, tuple(range(self.data.num_views)))
        if not all(word.isdecimal() for word in words):
            raise InputError(f"Cannot read {views!r} as views; list them as in 0,3,6, or write all.")
        return DataScene(self.data, number, tuple(view_indices(map(int, words), self.data.num_views)))

    def _ask_upload(self) -> None:
        file = self.upload.value
        self._ask(partial(Upload, file.name, file.content), "Finding the objects")

    def _ask_sample(self) -> None:
        self._ask(partial(SampledScene, int(self.seed.value), float(self.blend.value)), "Sampling")

    def _ask_next_sample(self) -> None:
        self.seed.value = self.seed.value % MAX_SEED + 1
        self.blend.value = 0.0
        self._ask_sample()

    def _ask_edited(self) -> None:
        if source := self._edited.get(self.edited.value):
            self._go_to(source)

    def _go_to(self, source: Source) -> None:
        """To a scene that was shown before, with the controls as they then were."""
        if isinstance(source, DataScene):
            is_all = source.observed == tuple(range(source.data.num_views))
            self.number.value = source.number
            self.observed.value = "all" if is_all else ",".join(map(str, source.observed))
        elif isinstance(source, SavedScene) and isinstance(self.data, Sequence):
            self.number.value = self.data.index(source.folder)
        elif isinstance(source, SampledScene):
            self.seed.value = source.seed
            self.blend.value = source.towards_next
        self._ask(lambda: source, "Opening the scene")


def _usual_views(model: Model | None, views: int) -> str:
    """A model for any capture looks at all, as in `split`. One that learns from the user's images gets a few."""
    if model is None or model.learns_from_geometry:
        return "all"
    return ",".join(map(str, range(0, views, max(1, views // 3))[: 1 if model.single_view else 3]))
