"""Remembers the model servers that have answered, so that their outages are waited out from the first call."""

import hashlib
import json

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

messages = sa.table("rowan_messages", sa.column("record"))
settings = sa.table("rowan_settings", sa.column("name"), sa.column("value"))

# Messages are in no useful order, and a server that is missed here is known again from its next answer.
SAMPLE = 10_000


def upgrade() -> None:
    replies = sa.select(messages.c.record).where(messages.c.record.contains('"origin":"')).limit(SAMPLE)
    origins = {json.loads(record).get("origin") for record in op.get_bind().scalars(replies)}
    urls = {origin.split(" ")[1] for origin in origins if origin}
    rows = [{"name": f"answered {hashlib.sha256(url.encode()).hexdigest()[:24]}", "value": ""} for url in sorted(urls)]
    if rows:
        op.bulk_insert(settings, rows)
