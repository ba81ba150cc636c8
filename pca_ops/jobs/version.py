"""The next version of a model, and whether it becomes current."""

import logging
from dataclasses import dataclass
from typing import Any

from pca_ops.jobs.modelling import Fit, Read, fit_model, model_figures
from pca_ops.jobs.session import Session
from pca_ops.registry import models, windows
from pca_ops.spec.arguments import Fitting

log = logging.getLogger("pca_ops")


@dataclass(frozen=True)
class NewVersion:
    fit: Fit
    current: int | None  # before this one
    promoted: bool

    def store(self, session: Session) -> None:
        """Keep the version, without making it current."""
        registry, model, rolled = session.registry, self.fit.model, self.fit.rolled
        registry.prepare()
        models.save(registry, model)
        models.set_current(registry, model.name, self.current)
        if rolled:
            windows.save(registry, model.name, rolled.used[-1], rolled.packed)

    def settle(self, session: Session) -> None:
        """Make the stored version current, if it is to be."""
        if self.promoted:
            models.set_current(session.registry, self.fit.model.name, self.fit.model.version)

    def figures(self) -> dict[str, Any]:
        return (
            model_figures(self.fit.model)
            | self.fit.figures()
            | {"promoted": self.promoted, "previous_version": self.current}
        )


def next_version(session: Session, spec: Fitting, read: Read) -> NewVersion:
    """Call it under the model's lock, so that it builds on what every earlier job committed."""
    registry = session.registry
    number = models.current_version(registry, spec.model_name)
    current = models.load(registry, spec.model_name, number) if number else None
    fit = fit_model(session, spec, read, current, max(models.versions(registry, spec.model_name), default=0) + 1)
    behind = bool(current and current.window and fit.model.window and current.window.end > fit.model.window.end)
    if spec.promote and behind:
        log.info("Version %s stays current, as it was fitted on a later window.", number)
    return NewVersion(fit, number, spec.promote and not behind)
