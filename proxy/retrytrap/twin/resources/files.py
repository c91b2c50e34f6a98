"""Uploaded files and links to them. Their contents are not kept."""

from retrytrap.formats.forms import Params
from retrytrap.twin.errors import Invalid
from retrytrap.twin.events import emit
from retrytrap.twin.ids import scrambled
from retrytrap.twin.routing import route
from retrytrap.twin.world import Obj, Transaction

_TYPES = {b"%PDF": "pdf", b"\x89PNG": "png", b"\xff\xd8\xff": "jpg", b"GIF8": "gif", b"PK": "zip"}


@route("POST /v1/files")
def upload(tx: Transaction) -> Obj:
    content = tx.params["file"]
    if not isinstance(content, bytes):
        raise Invalid("`file` must be an upload, in a multipart/form-data body.", param="file")
    kind = next((name for start, name in _TYPES.items() if content.startswith(start)), None)
    file = tx.new("file", purpose=tx.params["purpose"], size=len(content), type=kind)
    file["filename"] = f"{file['id']}.{kind or 'bin'}"
    file["url"] = f"https://files.stripe.com/v1/files/{file['id']}/contents"
    if (link := tx.params.get("file_link_data") or {}).get("create"):
        _new_link(tx, link | {"file": file["id"]})
    emit(tx, "file.created", file)
    return file


@route("POST /v1/file_links")
def create_link(tx: Transaction) -> Obj:
    tx.given("file")
    return _new_link(tx, tx.params)


def _new_link(tx: Transaction, given: Params) -> Obj:
    link = tx.new("file_link", given)
    link["url"] = f"https://files.stripe.com/links/{scrambled(link['id'], 60)}"
    return link
