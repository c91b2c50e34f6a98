"""When the network lies, does this program move money twice?

The names in `__all__` are the public Python API. Every module below this one is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retrytrap.api import audit_files, read_recording, run_scenario
    from retrytrap.model.errors import InputError
    from retrytrap.model.recording import Exchange, Recording
    from retrytrap.model.results import Check, Finding, Report
    from retrytrap.pytest_plugin.job import Trial
    from retrytrap.pytest_plugin.trap import Trap

__version__ = "0.1.0"
__all__ = [
    "Check",
    "Exchange",
    "Finding",
    "InputError",
    "Recording",
    "Report",
    "Trap",
    "Trial",
    "audit_files",
    "read_recording",
    "run_scenario",
]

_HOMES = (
    "model.errors",
    "model.recording",
    "model.results",
    "api",
    "pytest_plugin.trap",
    "pytest_plugin.job",
)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the pytest plugin and `--help` cost next to nothing."""
    for home in _HOMES if name in __all__ else ():
        try:
            module = import_module(f"retrytrap.{home}")
        except ModuleNotFoundError as error:
            if error.name != "pytest":
                raise
            return globals().setdefault(name, _without_pytest(name))
        if found := getattr(module, name, None):
            return found
    raise AttributeError(f"module 'retrytrap' has no attribute {name!r}")


def _without_pytest(name: str) -> type:
    """Only pytest's fixtures make these objects, so without it the name can serve only in annotations."""

    def refuse(*args: object, **kwargs: object) -> None:
        raise ModuleNotFoundError(f"retrytrap.{name} needs pytest. Run `pip install pytest`.", name="pytest")

    return type(name, (), {"__init__": refuse, "__doc__": "Needs pytest, which is not installed."})
