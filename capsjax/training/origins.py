"""The trained weights that a run starts from: a parent model's, or a pretrained body's."""

import dataclasses
import functools
from pathlib import Path

from jaxtyping import PyTree

from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.models.backbones import published
from capsjax.models.on_backbone import BODY
from capsjax.runs import body_file
from capsjax.runs.model_file import Member
from capsjax.runs.saved_model import read_model
from capsjax.settings.keys import Settings


@dataclasses.dataclass(frozen=True, eq=False)
class Origins:
    """Each is read when first asked for, since a run that has started may need neither.

    Attributes:
        stored_body, stored_digest: where a started run keeps its frozen body, and its digest.
    """

    settings: Settings
    stored_body: Path | None = None
    stored_digest: str = ""

    @functools.cached_property
    def parent(self) -> Member | None:
        return read_model(local_path(self.settings.init_from)) if self.settings.init_from else None

    @functools.cached_property
    def body(self) -> dict[str, PyTree]:
        """The body's variables, at their places in the whole model."""
        if self._stored:
            return self._stored
        options = self.settings.model.options
        if self.parent:
            variables = body_file.body_in(self.parent.variables)
        else:
            body = published.read_variables(options["backbone"], options["architecture"])
            variables = {kind: {BODY: x} for kind, x in body.items()}
        if self.stored_digest and body_file.digest(variables) != self.stored_digest:
            raise InputError(
                f"{self.settings.init_from or options['backbone']} has other weights than when "
                "the run started. Start anew, in another --workdir."
            )
        return variables

    @property
    def body_digest(self) -> str:
        return self.stored_digest or body_file.digest(self.body)

    def store_body(self, path: Path) -> None:
        """Unless it is there, and whole."""
        if not self._stored:
            body_file.write(path, self.body)

    @functools.cached_property
    def _stored(self) -> dict[str, PyTree] | None:
        if self.stored_body and self.stored_digest:
            return body_file.read(self.stored_body, self.stored_digest)
        return None
