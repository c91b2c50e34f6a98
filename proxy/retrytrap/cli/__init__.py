"""The command line.

A command imports what it needs only when it runs, so that `--help` and `audit` start fast.
"""

import atexit
import gc
import os
import sys
import traceback
from typing import Any

import click

from retrytrap.cli import audit, built_in, demo, diagnostics, explore, pytest, recordings, run, serve
from retrytrap.cli.std_streams import prepare_std_streams
from retrytrap.model.errors import InputError, is_out_of_memory
from retrytrap.report.text import safe_lines

# It is kept as bytes, since there may be no memory left to encode it.
_OUT_OF_MEMORY = (
    b"retrytrap: out of memory. Allow it more memory, or give it fewer or smaller files."
    b" Only a binary cassette is read a piece at a time.\n"
)


class _Main(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """Status 1 is a verdict on the agent, so nothing else may end with it."""
        prepare_std_streams()
        atexit.register(gc.freeze)  # Python's last collection would otherwise take a quarter of a short run
        try:
            return self._invoke(ctx)
        except MemoryError:
            os.write(2, _OUT_OF_MEMORY)
        except InputError as error:
            _print_error(str(error))
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            _print_error(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
        except KeyboardInterrupt:
            _print_error("interrupted.")
            sys.exit(3)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception:
            _print_error(
                f"internal error. This is a bug in retrytrap, so please report it.\n{traceback.format_exc()}"
            )
        sys.exit(2)

    def _invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        raise MemoryError  # only out here are the frames that held the memory gone


def _print_error(message: str) -> None:
    from retrytrap.redact import Redactor

    # A message may quote a mistyped value, or an upstream's answer.
    click.echo("retrytrap: " + "\n  ".join(safe_lines(Redactor().text(message))), err=True)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="retrytrap", prog_name="retrytrap", message="%(prog)s %(version)s")
def main() -> None:
    """When the network lies, does this program move money twice?

    retrytrap runs your program (the agent) behind a proxy, injects failures into its API calls, and reports any
    side effect that happens twice. It includes a twin, an imitation of Stripe that needs no key and no network.

    \b
    Examples:
      retrytrap demo
      retrytrap explore refund-retry -- python agent.py
      retrytrap pytest -- .venv/bin/pytest tests/test_refunds.py
      retrytrap run refund-retry -- python agent.py
      retrytrap audit cassettes/

    \b
    Exit status: 0 pass, 1 fail, 2 wrong input or set-up, 3 inconclusive.
    Completion:  eval "$(_RETRYTRAP_COMPLETE=bash_source retrytrap)"  (or zsh_source, fish_source)
    """


for _command in (
    demo.demo,
    run.run,
    run.record,
    run.replay,
    explore.explore,
    pytest.pytest,
    serve.serve,
    audit.audit,
    recordings.show,
    recordings.export,
    recordings.derive,
    built_in.scenarios,
    built_in.apis,
    diagnostics.check_twin,
    diagnostics.doctor,
):
    main.add_command(_command)
