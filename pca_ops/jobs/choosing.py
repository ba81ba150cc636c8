"""Which stored version a job applies."""

from dataclasses import dataclass
from typing import Any

from pca_ops.jobs.modelling import model_figures
from pca_ops.jobs.session import Session
from pca_ops.model import Model
from pca_ops.registry import models
from pca_ops.spec.arguments import StoredModel


@dataclass(frozen=True)
class Choice:
    model: Model

    def figures(self) -> dict[str, Any]:
        return model_figures(self.model)


def choose(session: Session, spec: StoredModel) -> Choice:
    return Choice(models.load(session.registry, spec.model_name, spec.model_version))
