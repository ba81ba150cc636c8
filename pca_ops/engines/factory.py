"""An address whose credentials expire, such as one with an IAM token."""

from collections.abc import Callable
from dataclasses import dataclass, field

import sqlalchemy as sa

from pca_ops.spec.errors import PCAError, TransientError


@dataclass(frozen=True, eq=False)
class ConnectionFactory:
    """`url` names the database. `renew` gives it again with fresh credentials, before each new connection.

    It may be called from any thread.
    """

    url: sa.URL
    renew: Callable[[], sa.URL] = field(repr=False)

    def fresh(self) -> sa.URL:
        try:
            return sa.make_url(self.renew()).set(drivername=self.url.drivername)
        except PCAError:
            raise
        except Exception as error:  # its text may hold a secret that we don't know
            raise TransientError(
                f"Getting fresh credentials for {self.url.host} failed with {type(error).__name__}. "
                "Check the service that issues them, and run the job again."
            ) from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConnectionFactory) and self._database == other._database

    def __hash__(self) -> int:
        return hash(self._database)

    @property
    def _database(self) -> str:
        return self.url.set(password="").render_as_string()
