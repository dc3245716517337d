"""A trained model with another number of routing passes, which shows what they are worth to it."""

import dataclasses

from capsjax.errors import InputError, require_count
from capsjax.inference.trained import TrainedModel
from capsjax.runs.description import Description
from capsjax.settings.parsing import changed


def with_passes(model: TrainedModel, passes: int) -> TrainedModel:
    """The same weights. Under most rules, one pass leaves the couplings equal."""
    require_count(passes=passes)
    if not (fields := model.module.pass_fields):
        raise InputError(f"{model.config.model.name} does not route, so it has no passes to set.")

    def rerouted(run: Description) -> Description:
        settings = changed(run.settings, {f"model.{field}": passes for field in fields})
        return dataclasses.replace(run, settings=settings)

    members = [x._replace(description=rerouted(x.description)) for x in model.members]
    return TrainedModel(rerouted(model.description), members, model.origin)
