"""What a GraphQL request asks for, however it is spelt: with variables, aliases or fragments."""

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from retrytrap.formats.forms import Params
from retrytrap.formats.json import parsed, parsed_if_text
from retrytrap.model.http import Request

if TYPE_CHECKING:
    from graphql import DocumentNode

_PARAMS = {"query", "variables", "operationName", "extensions"}
_MOST_TOKENS = 50_000
# Nested fragments can expand a short query into very many fields.
_MOST_SELECTIONS = 20_000


class Field(NamedTuple):
    name: str
    alias: str  # the field's name in the answer
    arguments: Params  # a directive's arguments are here too, under a name such as `@idempotent`
    fields: list["Field"]
    only_on: str = ""  # the type of the fragment that selects it


class Query(NamedTuple):
    kind: str  # "query", "mutation" or "subscription"
    fields: list[Field]

    @property
    def called(self) -> str:
        """Such as "mutation refundCreate"."""
        return " ".join([self.kind, *(field.name for field in self.fields if field.name != "__typename")])

    @property
    def main(self) -> Field:
        return next((field for field in self.fields if field.name != "__typename"), self.fields[0])


def query_of(request: Request, params: Params) -> Query | None:
    """None if the request is not GraphQL, or if a server could not run it."""
    text = params.get("query")
    if request.header("content-type").lower().startswith("application/graphql") and not text:
        text = request.body.decode(errors="replace")
    if type(text) is not str or "{" not in text or request.method not in ("GET", "POST"):
        return None
    if not (params.keys() <= _PARAMS or "graphql" in request.path.lower()) or not (document := _parse(text)):
        return None
    variables = parsed_if_text(params.get("variables"))
    reader = _Reader(document, variables if isinstance(variables, dict) else {})
    try:
        return reader.query(params.get("operationName"))
    except (ValueError, KeyError, RecursionError):
        return None


@lru_cache(maxsize=64)
def _parse(text: str) -> "DocumentNode | None":
    from graphql import GraphQLError, parse

    try:
        return parse(text, no_location=True, max_tokens=_MOST_TOKENS)
    except (GraphQLError, RecursionError):
        return None


class _Reader:
    def __init__(self, document: "DocumentNode", variables: Params) -> None:
        self._definitions: tuple[Any, ...] = tuple(document.definitions)
        self._fragments = {d.name.value: d for d in self._definitions if d.kind == "fragment_definition"}
        self._variables = dict(variables)
        self._selections = 0

    def query(self, name: object) -> Query | None:
        operations = [each for each in self._definitions if each.kind == "operation_definition"]
        if len(operations) > 1:
            operations = [each for each in operations if each.name and each.name.value == name]
        (operation,) = operations
        for variable in operation.variable_definitions or ():
            if variable.default_value:
                self._variables.setdefault(variable.variable.name.value, self._value(variable.default_value))
        fields = list(self._fields(operation, ""))
        return Query(operation.operation.value, fields) if fields else None

    def _fields(self, parent: Any, only_on: str) -> Iterator[Field]:
        for node in parent.selection_set.selections if parent.selection_set else ():
            self._selections += 1
            if self._selections > _MOST_SELECTIONS:
                raise ValueError
            directives = {
                f"@{each.name.value}": self._named(each.arguments) for each in node.directives or ()
            }
            skip, include = directives.pop("@skip", {}), directives.pop("@include", {"if": True})
            if skip.get("if") or not include.get("if"):
                continue
            if node.kind == "field":
                arguments, inner = self._named(node.arguments) | directives, list(self._fields(node, ""))
                yield Field(node.name.value, (node.alias or node.name).value, arguments, inner, only_on)
            else:
                fragment = self._fragments[node.name.value] if node.kind == "fragment_spread" else node
                condition = fragment.type_condition
                yield from self._fields(fragment, condition.name.value if condition else only_on)

    def _named(self, nodes: Any) -> Params:
        return {node.name.value: self._value(node.value) for node in nodes or ()}

    def _value(self, node: Any) -> Any:
        match node.kind:
            case "variable":
                return self._variables.get(node.name.value)
            case "object_value":
                return self._named(node.fields)
            case "list_value":
                return list(map(self._value, node.values))
            case "int_value" | "float_value":
                return parsed(node.value)
            case _:
                return getattr(node, "value", None)
