"""The `[audit]` table of the configuration."""

from typing import Annotated

from msgspec import Meta, Struct


class AuditSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    # Metadata fields whose value names an intent, such as ticket_id.
    id_fields: list[Annotated[str, Meta(min_length=1)]] = []
    # Seconds after which an equal payment, or anything else that recurs by nature, is no longer convicted.
    window: Annotated[float, Meta(ge=0)] = 3600.0
