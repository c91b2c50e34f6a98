"""`retrytrap doctor`: checks that this machine's runtimes reach the proxy."""

import sys

import click


@click.command()
def doctor() -> None:
    """Check that the installed SDKs and runtimes reach the proxy.

    Each makes one test request. Nothing leaves this machine.

    \b
    Example:
      retrytrap doctor
    """
    from retrytrap.tools.doctor import doctor

    diagnoses = doctor()
    for diagnosis in diagnoses:
        click.echo(diagnosis)
    sys.exit(2 if any(diagnosis.status == "failed" for diagnosis in diagnoses) else 0)
