"""`retrytrap export`: writes a recording as text or HAR."""

from pathlib import Path
from typing import Literal

import click

from retrytrap.cli import options as shared


@click.command()
@click.argument("file", type=shared.FILE)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "har"], case_sensitive=False),
    help="By default, HAR if the output file ends in .har, and otherwise text.",
)
@shared.output_options
def export(
    file: Path,
    form: Literal["text", "har"] | None,
    output: Path,
    force: bool,
    salvage: bool,
    config: Path | None,
) -> None:
    """Convert a recording to JSON text or HAR.

    The text form loses nothing, and diffs well. `replay` and `audit` read both forms.

    \b
    Examples:
      retrytrap export session.cassette -o session.json
      retrytrap export session.cassette -o session.har
    """
    from retrytrap.api import open_recording
    from retrytrap.cassette.har_export import write_har
    from retrytrap.cassette.text_form import write_text
    from retrytrap.cli.output import check_output, opened
    from retrytrap.config.load import load_config

    check_output(output, file, force)
    recording = open_recording(file, load_config(config), salvage=salvage)
    as_har = form == "har" or (form is None and output.suffix.lower() == ".har")
    with opened(output, 0o600) as out:
        (write_har if as_har else write_text)(recording, out)
