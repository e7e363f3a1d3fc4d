"""Bringing a database to this release's schema."""

import threading
from pathlib import Path

import sqlalchemy as sa

from ..domain.errors import UnsupportedStoreVersion

VERSION_TABLE = "rowan_alembic_version"
MIGRATIONS = Path(__file__).parent / "migrations"
REVISIONS = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))

# Alembic keeps its context in module globals.
ALEMBIC = threading.Lock()


def is_current(connection: sa.Connection) -> bool:
    """Reads only, so that a newer release's database is refused untouched."""
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return False
    found = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if found is not None and found not in REVISIONS:
        raise UnsupportedStoreVersion(
            f"The store has schema {found}, from a newer release; this one reads up to {REVISIONS[-1]}. "
            "Upgrade rowan-temporal. The store was not changed.",
            found=found,
        )
    return bool(found == REVISIONS[-1])


def upgrade(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
