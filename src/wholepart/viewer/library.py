"""The scenes that the viewer has opened. None that was edited is ever thrown away."""

from wholepart.models.base import Model
from wholepart.viewer.sources import Source
from wholepart.viewer.study import Study

MAX_UNEDITED = 6  # scenes that are kept, so that going back to one costs no inference


class Library:
    def __init__(self, model: Model | None) -> None:
        self.model = model
        self.source: Source | None = None
        self.study: Study | None = None
        """The one that is shown. None until a source has opened."""
        self._studies: dict[Source, Study] = {}
        """The one that was shown last comes last."""

    @property
    def edited(self) -> list[Source]:
        return [source for source, study in self._studies.items() if study.is_edited]

    def reopen(self) -> None:
        """The scene that is shown, once the model has new weights."""
        if self.source is not None:
            self.open(self.source)

    def open(self, source: Source) -> None:
        """If that fails, the scene that is shown stays."""
        study = self._studies.get(source)
        # A scene of earlier weights is inferred again, unless the user has worked on it.
        if study is None or not (study.is_edited or study.original.model in (None, self.model)):
            study = Study(source.open(self.model))
        self._studies.pop(source, None)
        self._studies[source] = study
        self.source = source
        self.study = study
        unedited = [other for other, kept in self._studies.items() if not kept.is_edited]
        for other in unedited[:-MAX_UNEDITED]:
            del self._studies[other]
