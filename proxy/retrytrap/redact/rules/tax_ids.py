"""Stripe's tax ids stand under the name `value`, so only the fields beside one tell what it is."""

import re
from collections.abc import Iterable

from retrytrap.redact.syntax.leaves import Leaf

# A type is a country and one of these, as in `eu_vat`.
_TYPES = (
    "abn|acn|arn|bin|bir|bn|br|brn|cf|cif|cn|cnpj|coe|cpf|cuit|dic|ein|fin|frp|gst|gst_hst|ifu|inn|itn|kpp|kt|nif"
    "|ninea|nip|nit|niu|npwp|nrt|nuit|oib|oss_vat|pan|pib|pin|pst_bc|pst_mb|pst_sk|qst|rcn|rfc|rif|rn|ruc|siren"
    "|siret|spi|sst|stn|tin|trn|uen|uic|uid|vat|voec|wpn"
)
_SIGNS = {"object": re.compile("tax_id"), "type": re.compile(rf"[a-z]{{2}}_(?:{_TYPES})")}
_IN_JSON = re.compile(rf'e(?:ct"\s*+:\s*+"tax_id|"\s*+:\s*+"{_SIGNS["type"].pattern})"')
_IN_FORM = re.compile(rf"={_SIGNS['type'].pattern}(?:&|$)")


def may_hold(text: str) -> bool:
    return "value" in text and (_IN_JSON if '"value"' in text else _IN_FORM).search(text) is not None


def with_tax_ids_named(leaves: Iterable[Leaf], text: str) -> Iterable[Leaf]:
    """The leaves of a text, with each tax id under a name that says so."""
    if not may_hold(text):
        return leaves
    every = list(leaves)
    containers = {(leaf.container, leaf.path[:-1]) for leaf in every if _is_sign(leaf)}
    return [
        leaf._replace(path=(*leaf.path, "tax_id"))
        if leaf.path[-1:] == ("value",) and (leaf.container, leaf.path[:-1]) in containers
        else leaf
        for leaf in every
    ]


def _is_sign(leaf: Leaf) -> bool:
    sign = _SIGNS.get(leaf.path[-1]) if leaf.path else None
    return bool(sign and sign.fullmatch(leaf.raw))
