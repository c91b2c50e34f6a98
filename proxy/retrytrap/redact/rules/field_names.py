"""What a field's name says about its value."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache

from retrytrap.redact.rules.heuristics import is_object_id
from retrytrap.redact.settings import RedactSettings

# The words of the names that lead to a value, outermost first: ("card", "exp_month").
FieldPath = tuple[str, ...]
LONGEST_PATH = 12
_MOST_QUALIFIERS = 3


class FieldKind(Enum):
    ORDINARY = auto()
    AMOUNT = auto()  # its digits always stay
    IDENTIFIER = auto()  # not taken for a card, whatever its digits
    SECRET = auto()
    MAYBE_SECRET = auto()  # secret if its value looks it: `token` also names card tokens and words
    MAYBE_KEY = auto()  # a header that is named like a key, and may only hold an id
    DOUBTFUL = auto()  # as often an id, so it is secret only if its value is opaque, and is never learned
    PASSWORD = auto()  # could be guessed from a hash, so it gets a tag
    MAYBE_PASSWORD = auto()  # `pwd` also names a folder, and `pass` a count
    PIN = auto()  # or a one-time code
    CARD = auto()
    ACCOUNT = auto()  # a bank account's number, or a tax id
    PERSONAL = auto()  # a person's number, of which even the last four digits are secret
    CVC = auto()
    PRIVATE = auto()  # named by the user


# Kinds whose name does not make the value a secret.
UNNAMED = (FieldKind.ORDINARY, FieldKind.AMOUNT, FieldKind.IDENTIFIER)
NUMBERS = (FieldKind.CARD, FieldKind.ACCOUNT, FieldKind.PERSONAL, FieldKind.CVC)
PASSWORDS = (FieldKind.PASSWORD, FieldKind.MAYBE_PASSWORD, FieldKind.PIN)
# A header of one of these kinds may still carry a key.
_OPEN = (FieldKind.ORDINARY, FieldKind.DOUBTFUL)

# What makes `pass` a password, as in `db_pass`, and not a ticket or a result.
_LOGINS = (
    r"db|database|pg|postgres|mysql|sql|mongo|redis|rabbitmq|amqp|smtp|imap|mail|email|ftp|sftp|ssh|ldap|proxy"
    r"|admin|root|user|login|auth|basic|http|api|key|store|new|old|current|confirm|wifi"
    r"|account|client|app|service|keystore"
)
_TOKENS = "access|refresh|id|auth|api|session|bearer|security|private|csrf|xsrf"
_PASS_VARIABLE = re.compile(r"(?<!BOARDING)(?<!FIRST)(?<!SECOND)(?<!SINGLE)(?<!MULTI)_PASS$")
_AMOUNT = re.compile(r"(?:^|_)(?:amount|total|subtotal|price|quantity|balance|fee|cents|currency)(?:_|$)")
# Lists in which each item's `value` is a tax id or a person's number.
_NUMBER_LISTS = {
    "tax_id": FieldKind.ACCOUNT,
    "tax_ids": FieldKind.ACCOUNT,
    "tax_id_data": FieldKind.ACCOUNT,
    "customer_tax_ids": FieldKind.ACCOUNT,
    "id_numbers": FieldKind.PERSONAL,
}
# Words that say which copy or spelling of a value it is, as in `password2` and `api_key_prod`.
_COPIES = "values?|new|old|current|first|second|confirm|confirmation|again|repeat|plain|plaintext"
_QUALIFIER = re.compile(
    rf"(?:_?(?:{_COPIES})|_?(?<![0-9])[0-9]+|_for_\w+|_(?:verify|retype|string|str|text|raw|data|binary|material"
    r"|hash|digest|encrypted|enc|base|b|hex|pem|json|sha|live|test|prod|production|staging|sandbox|dev|v)[0-9]*)$"
)
_KEY_HEADER = re.compile(
    r"(?:key|token|secret|auth|authentication|assertion|bypass|_pass|honeycomb_team|session(?:_?id)?"
    r"|sig|signature|hmac|license|(?<!account_)sid)$"
)
# Keys that tell requests or data apart, and open nothing.
_PLAIN_KEY = re.compile(
    r"(?:idempoten(?:cy|ce|t)|dedup[a-z]*|retry|unique|request|operation|x_transaction|correlation|trace|order"
    r"|cache|surrogate|partition|shard|sort|row|range|object|lookup|web_?socket|public|publishable)_?key$"
    r"|mcp_session_id$"
)
# These carry credentials at the top level of a request, and are ordinary words when they are nested.
_OUTERMOST = ("key", "code", "sig", "signature", "sid", "appid", "assertion", "bearer")
# Whatever stands within one of these may be a secret.
_VAULT = re.compile(r"(?:^|_)(?:secrets|credentials?|creds|auth|authentication|api_keys|passwords)$")

# A name has the kind of the first row that matches its last words.
_ENDINGS = (
    (FieldKind.CVC, r"cvc2?|cvv2?|cvn|csc|(?:security|(?<!gift_)card|card_verification)_(?:code|value)"),
    (FieldKind.CARD, r"(?:card|cc)_?(?:number|num|no)|pan"),
    (
        FieldKind.ACCOUNT,
        r"(?:account|acct)_?(?:number|num|no)|iban|clabe|(?:tax|vat)_?(?:id|number)(?:_value)?"
        r"|registration_number|ein|cnpj",
    ),
    (
        FieldKind.PERSONAL,
        r"id_number(?:_secondary)?|ssn(?:_last_?(?:4|four))?|cpf|national_id"
        r"|(?:social_security|passport|(?:driver|tax|taxpayer|personal)_identification)_number"
        r"|(?:drivers?|access)_licen[cs]e(?:_number)?",
    ),
    (
        FieldKind.PASSWORD,
        rf"[a-z0-9]*(?:pass_?(?:wor[dt]|phrase|code)|passwd)|passwords|pw|pswd?|pword|psk|(?:{_LOGINS})_?(?:pass|pw)"
        r"|(?:security|secret)_answer|mnemonic|(?:seed|recovery)_phrase",
    ),
    (FieldKind.MAYBE_PASSWORD, r"[a-z]*pwd|(?<=^_)pass"),
    (
        FieldKind.PIN,
        r"pin|[th]?otp|(?:[th]?otp|mfa|2fa|factor|verification|one_time|login|sms|access|reset)_?code",
    ),
    (FieldKind.DOUBTFUL, r"session(?:_id)?"),
    (
        FieldKind.IDENTIFIER,
        r"ids?|idempotency_?(?:key|token)|order|ref|reference"
        r"|(?:tracking|order|invoice|booking|reference|confirmation|receipt|ticket)_(?:number|no|code)"
        r"|(?:[a-z]*page|next|forward|backward|skip|delta|cursor|paging|pagination|continuation|sync|progress"
        r"|client|request|idempotency)_?token",
    ),
    (
        FieldKind.SECRET,
        r"[a-z0-9]*(?:secrets?|(?:api|secret|private|access|signing|subscription)_?keys?)"
        rf"|(?:{_TOKENS})_?token|(?:recovery|backup)_codes?"
        r"|secure_string|[th]otp_seed|client_assertion|code_verifier|jwt|cryptogram|gift_?card_?code",
    ),
    (
        FieldKind.MAYBE_SECRET,
        rf"[a-z0-9]*token|(?:{_TOKENS})_?tokens|authorization|auth|credentials?|creds|cookie|pat"
        r"|(?:amz|goog|oauth|api)_signature|saml_?(?:response|assertion)|[a-z]*sess(?:ion)?id"
        r"|(?:app|application|consumer|client|server|developer|merchant|integration|licen[cs]e|master|admin|write"
        r"|deploy|(?:en|de)cryption|aes|hmac|signature|shared|priv|ssh|webhook|security|auth|authentication"
        r"|authorization|tran|transaction)_?key",
    ),
    (
        FieldKind.ORDINARY,
        r"(?:s3|blob|file|foreign|parent|item|record|message|thread|event|group|issue|start|next|pub|site)_?key",
    ),
    (FieldKind.DOUBTFUL, r"[a-z0-9]+_?key|(?:auth|authorization|device)_code|api_hash"),
)
_SEARCHES = [(kind, re.compile(f"_(?:{ending})$").search) for kind, ending in _ENDINGS]


# In a pair such as {"name": "password", "value": "x"}, the label tells what the value is.
VALUE = re.compile(r"(?:.*_)?val(?:ues?)?")
LABEL = re.compile(
    r"(?:.*_)?(?:name|key|field|id|label|title|type|path)|object|header|param|parameter|variable|attribute|property|selector"
)
# A label's text can be a name only if it is a few words, and no id.
_LABEL_TEXT = re.compile(r"[A-Za-z_./:#\[\] -]++(?:[0-9]{1,3}+[A-Za-z_./:\[\]-]*+){0,2}+")

# The type of one of Stripe's tax ids is a country and one of these, as in `eu_vat`.
_TAX_TYPES = (
    "abn|acn|arn|bin|bir|bn|br|brn|cf|cif|cn|cnpj|coe|cpf|cuit|dic|ein|fin|frp|gst|gst_hst|ifu|inn|itn|kpp|kt|nif"
    "|ninea|nip|nit|niu|npwp|nrt|nuit|oib|oss_vat|pan|pib|pin|pst_bc|pst_mb|pst_sk|qst|rcn|rfc|rif|rn|ruc|siren"
    "|siret|spi|sst|stn|tin|trn|uen|uic|uid|vat|voec|wpn"
)
_TAX_TYPE = re.compile(rf"[a-z]{{2}}_(?:{_TAX_TYPES})")


@lru_cache(maxsize=4096)
def path_of(name: str) -> FieldPath:
    """`card[expMonth]`, `card.exp_month` and `Card.Exp-Month` are all ("card", "exp_month")."""
    name = _PASS_VARIABLE.sub("_PASSWORD", name[-200:])  # a variable such as DB_PASS
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    steps = (re.sub(r"[\W_]+", "_", step).strip("_") for step in re.split(r"[.\[\]]", spaced))
    return tuple(step for step in steps if step and not step.isdigit())


@lru_cache(maxsize=4096)
def kind_of(name: str) -> FieldKind:
    """The end of a name decides. If that says nothing, qualifiers such as `_new` or `2` are taken off it in turn."""
    for stem in _stems(name):
        kind = next((kind for kind, search in _SEARCHES if search(f"_{stem}")), None)
        if kind in (None, *_OPEN) and name.startswith("x_") and _is_key_header(name):
            return FieldKind.MAYBE_KEY
        if kind is FieldKind.IDENTIFIER and stem == name:
            return kind
        if kind in UNNAMED or _PLAIN_KEY.search(stem):
            break
        if kind:
            return kind
    return FieldKind.AMOUNT if _AMOUNT.search(name) else FieldKind.ORDINARY


def _stems(name: str) -> Iterator[str]:
    yield name
    for _ in range(_MOST_QUALIFIERS):
        if not (qualifier := _QUALIFIER.search(name)):
            return
        yield (name := name[: qualifier.start()])


def kind_at(path: FieldPath) -> FieldKind:
    """The kind of a path's last name, given its parent: `number` is a card's only within `card`."""
    *outer, name = path or ("",)
    parent = next((step for step in reversed(outer) if step != "data"), "")
    if name == "number" and parent.endswith(("card", "source", "external_account")):
        return FieldKind.CARD
    if name in _OUTERMOST and (not parent or kind_of(f"{parent}_{name}") is FieldKind.SECRET):
        return FieldKind.DOUBTFUL
    if name == "value" and (parent in _NUMBER_LISTS or _AMOUNT.search(parent)):
        return _NUMBER_LISTS.get(parent, FieldKind.AMOUNT)
    if re.fullmatch(_COPIES, name) and kind_of(parent) not in UNNAMED:
        return kind_of(parent)
    kind = kind_of(name)
    return FieldKind.DOUBTFUL if kind is FieldKind.ORDINARY and _VAULT.search(parent) else kind


def _is_key_header(name: str) -> bool:
    return any(map(_KEY_HEADER.search, _stems(name))) and not _PLAIN_KEY.search(name)


class FieldNames:
    """The built-in names, with the user's."""

    def __init__(self, settings: RedactSettings) -> None:
        self._private = [path_of(name) for name in settings.fields]
        self._kept = [path_of(name) for name in settings.keep]
        self.kind = lru_cache(maxsize=4096)(self._kind)

    def is_ordinary(self, steps: FieldPath) -> bool:
        """Whether no value is secret for having this name, whatever the name stands within."""
        if steps and (
            steps[-1] in ("number", *_OUTERMOST) or kind_at(steps) not in UNNAMED or _VAULT.search(steps[-1])
        ):
            return False
        if not _NUMBER_LISTS.keys().isdisjoint(steps):
            return False
        return not any(field[-1] in steps for field in self._private)

    def header_kind(self, path: FieldPath) -> FieldKind:
        """Each vendor has its own name for the header that carries its key."""
        kind = self.kind(path)
        is_open = kind in _OPEN and not _within(path, self._kept)
        if is_open and path and _is_key_header(path[-1]):
            return FieldKind.MAYBE_KEY
        return kind

    def secret_name(self, text: str) -> FieldPath:
        """The path that a label's text spells, if that is a secret's name. Otherwise it is empty."""
        if len(text) > 100 or text.count(" ") > 2 or not _LABEL_TEXT.fullmatch(text) or is_object_id(text):
            return ()
        path = ("tax_id",) if _TAX_TYPE.fullmatch(text) else path_of(text)
        return () if self.kind(("text", *path)) in UNNAMED else path

    def _kind(self, path: FieldPath) -> FieldKind:
        # Under `logprobs` a token is a word, and under `properties` a name is part of a JSON Schema.
        if not path or "logprobs" in path or _within(path, self._kept):
            return FieldKind.ORDINARY
        kind = kind_at(path)
        if kind in (FieldKind.CARD, FieldKind.CVC, FieldKind.PASSWORD) or not _within(path, self._private):
            return kind
        return kind if "properties" in path[:-2] else FieldKind.PRIVATE


def _within(path: FieldPath, fields: list[FieldPath]) -> bool:
    return any(path[start : start + len(field)] == field for field in fields for start in range(len(path)))
