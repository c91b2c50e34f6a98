"""The report as one HTML page. Jinja escapes every value, and a content policy forbids every request."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import TextIO

import jinja2

from retrytrap.model.money import format_money
from retrytrap.model.recording import Recording
from retrytrap.model.results import Report
from retrytrap.providers import Providers
from retrytrap.report import content, grid
from retrytrap.report.account import excess_over_time
from retrytrap.report.page.view import View
from retrytrap.report.text import count, safe_lines

_MOST_CARDS = 200


def write_html(report: Report, recordings: Sequence[Recording], providers: Providers, out: TextIO) -> None:
    def asset(name: str) -> str:
        return files(__name__).joinpath(name).read_text(encoding="utf-8")

    def finalize(value: object) -> object:
        return "\n".join(safe_lines(value)) if type(value) is str else value

    jinja = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=finalize,
    )
    script, entries = asset("page.js"), content.entries(report)
    parts = jinja.from_string(asset("page.html")).generate(
        report=report,
        summary=content.summary(report),
        entries=entries[:_MOST_CARDS],
        more_entries=len(entries) - _MOST_CARDS,
        view=View(recordings, report, providers),
        charts=excess_over_time(report.findings),
        grid=grid,
        content=content,
        money=format_money,
        count=count,
        style=asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    # ASCII, with character references, reads the same whatever encoding the stream has.
    out.writelines(part.encode("ascii", "xmlcharrefreplace").decode() for part in parts)
