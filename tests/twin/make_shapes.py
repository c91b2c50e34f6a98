"""Writes twin/shapes.json, the fields of Stripe's objects, from stripe-node's types and from recordings.

    python -m tests.twin.make_shapes --sdks NEWEST_SDK_FOLDER OLDER... --recordings FOLDER...

The Node SDK is read because its types tell a field that may be null from one that may be left out. Recordings
add the fields that no SDK lists, and show which of the optional ones Stripe sends all the same.
twin/shapes.py explains the notation.
"""

import argparse
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from retrytrap import InputError, read_recording
from retrytrap.twin import shapes
from retrytrap.twin.kinds import KINDS

ZEROS = {"number": 0, "boolean": False}
# Of these hashes' fields, only those in use are sent.
SPARSE = ("capabilities", "next_action")
OLDEST_VERSION = "2019"
USUAL = 0.25  # a hash that this share of one version's answers has, every answer has
STATEMENT = re.compile(
    r"(?P<opens>interface|namespace|module|class) (?P<block>\S+)[^{;]*\{|(?P<closes>\})"
    r"|type (?P<alias>\w+) =(?P<meaning>[^;]*);|(?P<name>\w+)(?P<optional>\??):(?P<type>[^;{}]*);"
)


@dataclass
class Field:
    kind: str = "string"  # or number, boolean, enum, map, hash or list
    nullable: bool = False
    optional: bool = False
    is_new: bool = True  # the oldest SDK lacks it
    fields: dict = field(default_factory=dict)  # of a hash, or of a list's items


def declarations(text):
    """The interfaces and type aliases of one file, by their dotted names."""
    text = re.sub(r"(?s)/\*.*?\*/|(?m:^\s*//.*?$)", "", text)
    text = re.sub(r"\{\s*\[key: string\]: (any|unknown);\s*\}", "Untyped", text)
    text = re.sub(r"\{\s*\[key: string\]:[^{}]*\}", "Map", text)
    found, path = {}, []
    for match in STATEMENT.finditer(text):
        if match["opens"]:
            path.append(match["block"])
            if match["opens"] == "interface":
                found.setdefault(".".join(path), {})
        elif match["closes"]:
            path = path[:-1]
        elif match["alias"]:
            found[".".join([*path, match["alias"]])] = match["meaning"]
        elif isinstance(members := found.get(".".join(path)), dict):
            members[match["name"]] = (bool(match["optional"]), match["type"])
    return found


def resolved(name, scope, known):
    """As TypeScript does it: in the innermost namespace that has the name."""
    outer = scope.split(".")
    candidates = (".".join([*outer[:depth], name]) for depth in range(len(outer), -1, -1))
    return next((candidate for candidate in candidates if candidate in known), None)


def field_of(text, scope, known):
    parts = [part.strip() for part in re.split(r"\|(?![^<]*>)", text) if part.strip()]
    nullable, parts = "null" in parts, [part for part in parts if part != "null"] or ["string"]
    if item := re.fullmatch(r"(?s)Array<(.*)>", parts[0]):
        return Field("list", nullable, fields=field_of(item[1], scope, known).fields)
    if parts[0].startswith("'"):
        return Field("enum", nullable)
    if parts[0] == "Untyped":
        return Field("hash", nullable)
    if parts[0].rpartition(".")[2] in ("Map", "Metadata"):
        return Field("map", nullable)
    name = resolved(parts[0], scope, known) if len(parts) == 1 else None
    if name and isinstance(known[name], str):
        return replace(field_of(known[name], name, known), nullable=nullable)
    if name and "object" not in known[name]:  # an object within another has a shape of its own
        return Field("hash", nullable, fields=fields_of(name, known))
    return Field(parts[0] if parts[0] in ZEROS else "string", nullable)


def fields_of(interface, known):
    fields = {}
    for name, (optional, text) in known[interface].items():
        if text.strip() != "void":
            fields[name] = field_of(text, interface, known)
            fields[name].optional = optional
    return fields


def read_sdk(folder):
    known = {}
    for file in sorted(folder.rglob("*.d.ts")):
        if "esm" not in file.parts and not re.search(r"\bV2\b|Resource\.d\.ts$", str(file)):
            # Recent SDKs have no namespace around a file, so that Checkout's Session and the portal's clash.
            prefix = "" if "types" in file.parts or file.stem == "shared.d" else f"{file.parent.name}."
            known |= {prefix + name: value for name, value in declarations(file.read_text()).items()}
    objects = {}
    for name, members in known.items():
        if isinstance(members, dict) and "object" in members and not re.search("Deleted|Params", name):
            kind = members["object"][1].strip(" '")
            if kind in KINDS and len(members) > len(objects.get(kind, ())):
                objects[kind] = fields_of(name, known)
    return objects


def add_older(fields, older, is_oldest):
    for name, old in older.items():
        known = fields.setdefault(name, old)
        known.is_new = not is_oldest
        if known.kind == old.kind:
            add_older(known.fields, old.fields, is_oldest)


def read_samples(folders):
    """Every object in the recordings' answers, by kind, with its API version."""
    samples = defaultdict(list)

    def collect(value, version):
        if isinstance(value, dict) and isinstance(value.get("object"), str) and not value.get("deleted"):
            samples[value["object"]].append((version, value))
        for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            collect(inner, version)

    for file in sorted(file for folder in folders for file in folder.iterdir()):
        try:
            answers = [exchange.outcome.answer for exchange in read_recording(file).exchanges]
        except InputError:
            continue
        for answer in filter(None, answers):
            if (version := answer.header("stripe-version")) >= OLDEST_VERSION:
                collect(answer.json(), version)
    return samples


def unlisted_field(values):
    types = {type(value) for value in values}
    has_hashes = any(isinstance(value, dict) and "object" not in value for value in values)
    kind = "hash" if has_hashes else "list" if list in types else "string"
    return Field(kind, nullable=True, optional=True)


def shape_of(fields, samples, variants, *, top=False, sparse=False):
    """`samples` are the recorded values of this hash. `variants` names the kinds of payment method."""
    by_version = defaultdict(list)
    for version, sample in samples:
        by_version[version].append(sample)
    shape, may_be_empty = {}, any(not sample for _, sample in samples)
    for name in sorted({*fields, *(name for _, sample in samples for name in sample)}):
        seen = [(version, sample[name]) for version, sample in samples if name in sample]
        values = [value for _, value in seen]
        shares = [sum(name in sample for sample in group) / len(group) for group in by_version.values()]
        known = fields.get(name) or unlisted_field(values)
        varies = known.optional and (sparse or name in variants) and name not in ("source", "type")
        rare = known.optional and not (known.nullable or top or (values and not may_be_empty))
        always = bool(values) and None not in values
        if known.kind in ("hash", "list", "map"):
            items = [(v, item) for v, value in seen for item in (value if type(value) is list else [value])]
            hashes = [(v, item) for v, item in items if type(item) is dict and "object" not in item]
            inner = {}
            if known.kind != "map":
                inner = shape_of(known.fields, hashes, variants, sparse=name in SPARSE)
            default = ([inner] if inner else []) if known.kind == "list" else inner
            is_usual = always and max(shares) >= USUAL
            rare |= known.optional and always and not (is_usual or top)
            is_null = (known.nullable or known.optional) and not is_usual
        else:
            default, is_null = scalar_of(known, values if always and not top else []), False
        old = [name in sample for version, sample in samples if version < shapes.NEW_SINCE]
        is_new = (known.is_new or (known.optional and not values)) and 2 * sum(old) <= len(old)
        mark = "*" if varies or rare else "?" * is_null + "+" * (is_new and (is_null or default is None))
        shape[name + mark] = default
    return shape


def scalar_of(known, values):
    """A setting that has one value in every recording has it on the twin."""
    if known.kind in ("enum", "boolean") and len(set(map(repr, values))) == 1:
        return values[0]
    return None if known.nullable or known.optional else ZEROS.get(known.kind)


def main(sdks, recordings):
    objects = {}
    for sdk in sdks:
        for kind, fields in read_sdk(sdk).items():
            add_older(objects.setdefault(kind, {}), fields, sdk == sdks[-1])
    samples = read_samples(recordings)
    holders = (objects["charge"]["payment_method_details"].fields, objects["source"], objects["token"])
    optional = ((name, known) for fields in holders for name, known in fields.items() if known.optional)
    variants = {"bank_account", "card"} | {name for name, known in optional if known.kind == "hash"}
    rows = []
    for kind in sorted(objects):
        shape = shape_of(objects[kind], samples[kind], variants, top=True)
        rows.append(f'"{kind}": {json.dumps(shape, separators=(",", ":"))}')
    shapes.FILE.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sdks", nargs="+", type=Path, required=True)
    parser.add_argument("--recordings", nargs="+", type=Path, required=True)
    main(**vars(parser.parse_args()))
