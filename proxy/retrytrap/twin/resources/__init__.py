"""Stripe's rules, one file for each family of resources.

Importing a file registers its routes, listeners and timers. The listeners of one event run in the order in which
their files were imported.
"""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from retrytrap.twin.routing import Handler, route_table


@cache
def all_routes() -> dict[str, Handler]:
    """Imports every file here, and returns the routes that the twin serves. Call it before `routing.dispatch`."""
    for family in iter_modules(__path__):
        import_module(f"{__name__}.{family.name}")
    return route_table()
