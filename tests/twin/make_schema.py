"""Writes twin/schema.json from the type annotations of Stripe's Python SDK.

    python -m tests.twin.make_schema NEWEST_SDK_FOLDER OLDER_SDK_FOLDER...

It keeps names and types only, for the routes that the twin serves. A parameter is accepted
if any of the SDKs has it, and required if all of them require it. twin/params.py explains the notation.
"""

import ast
import json
import re
import sys
from collections import Counter
from pathlib import Path

from retrytrap.twin.params import SCHEMA_FILE, route_key
from retrytrap.twin.resources import all_routes
from tests.twin.unlisted import ALIASES, UNLISTED

SCALARS = {"str": "<str>", "int": "<int>", "bool": "<bool>", "float": "<float>", "Decimal": "<str>"}
WRAPPERS = {"NotRequired", "Optional"}
LONGEST_ENUM = 12  # longer ones (countries, kinds of payment method) grow with every release


def unquoted(node):
    quoted = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return ast.parse(node.value, mode="eval").body if quoted else node


def name_of(node):
    return ast.unparse(node.value if isinstance(node, ast.Subscript) else node).rpartition(".")[2]


def members(node):
    return node.elts if isinstance(node, ast.Tuple) else [node]


def annotations(definition):
    return {f.target.id: f.annotation for f in definition.body if isinstance(f, ast.AnnAssign)}


def union(one, other):
    if one is None or other is None:
        return other if one is None else one
    if isinstance(one, str) and isinstance(other, str):
        return "|".join(sorted({*one.split("|"), *other.split("|")}))
    if isinstance(one, list) and isinstance(other, list):
        return [union(one[0], other[0])]
    if isinstance(one, dict) and isinstance(other, dict):
        names = sorted({*one, *other} - {"!"})
        required = sorted({*one.get("!", [])} & {*other.get("!", [])})
        return {n: union(one.get(n), other.get(n)) for n in names} | ({"!": required} if required else {})
    shape, scalar = (other, one) if isinstance(one, str) else (one, other)
    if scalar == "<empty>":
        return shape
    if isinstance(shape, dict) and isinstance(scalar, str):
        return shape | {"=": union(shape.get("="), scalar)}
    return "<any>"


def type_of(node, classes):
    node = unquoted(node)
    name = name_of(node)
    if isinstance(node, ast.BinOp) or name == "Union":
        parts = [node.left, node.right] if isinstance(node, ast.BinOp) else members(node.slice)
        result = None
        for part in map(unquoted, parts):
            # Recent SDKs add `| str` to every enum, though Stripe still refuses other values.
            if not (name_of(part) == "str" and re.search(r"Literal\['\w", ast.unparse(node))):
                result = union(result, type_of(part, classes))
        return result
    if name in WRAPPERS:
        return type_of(node.slice, classes)
    if name == "Literal":
        values = sorted(str(value.value) or "<empty>" for value in members(node.slice))
        return "|".join(values) if len(values) <= LONGEST_ENUM else "<str>"
    if name == "List":
        item = type_of(node.slice, classes)
        return [item if isinstance(item, dict) else "<str>"]
    if name in classes:
        fields = annotations(classes[name])
        required = sorted(key for key, value in fields.items() if name_of(value) != "NotRequired")
        shape = {key: type_of(value, classes) for key, value in fields.items()}
        return shape | ({"!": required} if required else {})
    if name in ("Dict", "UntypedStripeObject"):
        return "<map>" if ast.unparse(members(node.slice)[-1]) == "str" else "<any>"
    return SCALARS.get(name, "<any>")


def classes_in(tree):
    return {node.name: node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}


def read_routes(sdk):
    routes = {}
    for file in sorted(sdk.rglob("_*_service.py")):
        tree = ast.parse(file.read_text())
        classes = classes_in(tree)
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("stripe.params"):
                source = sdk.parent.joinpath(*node.module.split(".")).with_suffix(".py")
                classes |= classes_in(ast.parse(source.read_text()))
        for method in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
            request = re.search(r"'(get|post|delete)', '(/v1/[^']*)'", ast.unparse(method))
            params = [argument.annotation for argument in method.args.args if argument.arg == "params"]
            if request and params:
                routes[route_key(f"{request[1].upper()} {request[2]}")] = type_of(params[0], classes)
    return routes


def add_unlisted(routes):
    for route, extra in UNLISTED.items():
        shape = routes.get(route_key(route), {})
        routes[route_key(route)] = widen(shape, extra)
    for route, source in ALIASES.items():
        routes[route_key(route)] = {k: v for k, v in routes[route_key(source)].items() if k != "!"}


def widen(shape, extra):
    if isinstance(shape, list) and isinstance(extra, list) and extra:
        return [widen(shape[0], extra[0])]
    if isinstance(shape, dict) and isinstance(extra, dict):
        return shape | {key: widen(shape.get(key), value) for key, value in extra.items()}
    return extra


def share_shapes(routes):
    """Moves each hash that occurs more than once into a table."""
    uses, names, shapes = Counter(), {}, {}

    def count(node):
        if isinstance(node, list):
            count(node[0])
        elif isinstance(node, dict):
            text = json.dumps(node, sort_keys=True)
            uses[text] += 1
            if uses[text] == 1:
                for key in node.keys() - {"!"}:
                    count(node[key])

    def shorten(node, name):
        if isinstance(node, list):
            return [shorten(node[0], name)]
        if not isinstance(node, dict):
            return node
        text = json.dumps(node, sort_keys=True)
        if text not in names:
            shape = {key: node[key] if key == "!" else shorten(node[key], key) for key in sorted(node)}
            if uses[text] == 1 or len(text) < 40:
                return shape
            names[text] = f"#{name}{len(shapes)}"
            shapes[names[text]] = shape
        return names[text]

    for shape in routes.values():
        count(shape)
    return {route: shorten(shape, "params") for route, shape in routes.items()}, shapes


def mistakable(routes, served):
    """The routes that are not served, and that a served one would match by taking a word for an id."""
    patterns = re.compile("|".join(served).replace("*", "[^/]+"))
    return sorted(route for route in routes if route not in served and patterns.fullmatch(route))


def main(folders):
    routes = {}
    for sdk in folders:
        for route, shape in read_routes(sdk).items():
            routes[route] = union(routes.get(route), shape)
    add_unlisted(routes)
    served = sorted(route_key(route) for route in all_routes())
    parameters, shapes = share_shapes({route: routes[route] or {} for route in served})
    version = re.search(r'CURRENT = "(.*)"', (folders[0] / "_api_version.py").read_text())[1]
    parts = [f'"version": "{version}"', f'"unserved": {json.dumps(mistakable(routes, served))}']
    for title, table in ("parameters", parameters), ("shapes", shapes):
        rows = (f'  "{key}": {json.dumps(value, separators=(",", ":"))}' for key, value in table.items())
        parts.append(f'"{title}": {{\n' + ",\n".join(rows) + "\n}")
    SCHEMA_FILE.write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    main([Path(folder) for folder in sys.argv[1:]])
