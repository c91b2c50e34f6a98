"""Values that stand under the name `value`, so that only a field beside one tells what it is."""

import re
from collections.abc import Iterable
from urllib.parse import unquote_plus

from retrytrap.redact.rules.field_names import UNNAMED, FieldNames, FieldPath, path_of
from retrytrap.redact.rules.heuristics import is_object_id
from retrytrap.redact.syntax.leaves import VALUE, Leaf

LABEL = re.compile(
    r"(?:.*_)?(?:name|key|field|id|label|title|type|path)|object|header|param|parameter|variable|attribute|property|selector"
)
# A few words, and no id.
_NAME = re.compile(r"[A-Za-z_./:#\[\] -]++(?:[0-9]{1,3}+[A-Za-z_./:\[\]-]*+){0,2}+")

# The type of one of Stripe's tax ids is a country and one of these, as in `eu_vat`.
_TYPES = (
    "abn|acn|arn|bin|bir|bn|br|brn|cf|cif|cn|cnpj|coe|cpf|cuit|dic|ein|fin|frp|gst|gst_hst|ifu|inn|itn|kpp|kt|nif"
    "|ninea|nip|nit|niu|npwp|nrt|nuit|oib|oss_vat|pan|pib|pin|pst_bc|pst_mb|pst_sk|qst|rcn|rfc|rif|rn|ruc|siren"
    "|siret|spi|sst|stn|tin|trn|uen|uic|uid|vat|voec|wpn"
)
_TAX_TYPE = re.compile(rf"[a-z]{{2}}_(?:{_TYPES})")


def secret_name(names: FieldNames, text: str) -> FieldPath:
    """The name of a secret that this text is, if it is one."""
    if len(text) > 100 or text.count(" ") > 2 or not _NAME.fullmatch(text) or is_object_id(text):
        return ()
    path = ("tax_id",) if _TAX_TYPE.fullmatch(text) else path_of(text)
    return () if names.kind(("text", *path)) in UNNAMED else path


def with_pairs_named(leaves: Iterable[Leaf], text: str, names: FieldNames) -> Iterable[Leaf]:
    """The leaves of a text, with each value under the name that its neighbour gives it."""
    if not any(word in text for word in ("val", "Val", "VAL")):
        return leaves
    # By container: its labels and its values.
    records: dict[int, tuple[dict[str, FieldPath], list[Leaf]]] = {}
    every, found = list(leaves), []
    for leaf in every:
        step = leaf.path[-1] if leaf.path else ""
        if not (VALUE.fullmatch(step) or LABEL.fullmatch(step)):
            continue
        # In a form, the items of `a[][name]` share a container, and a label that comes again starts the next.
        if leaf.container not in records or step in records[leaf.container][0]:
            records[leaf.container] = {}, []
            found.append(records[leaf.container])
        labels, values = records[leaf.container]
        if VALUE.fullmatch(step):
            values.append(leaf)
        else:
            labels[step] = secret_name(names, unquote_plus(leaf.raw[:300]))
    renamed = {
        leaf.start: leaf._replace(path=leaf.path + name)
        for labels, values in found
        if (name := next(filter(None, labels.values()), ()))
        for leaf in values
    }
    return (renamed.get(leaf.start, leaf) for leaf in every)
