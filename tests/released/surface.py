"""The public surface, as one-line facts. An addition brings new facts, and any other change loses one."""

import contextlib
import inspect
import json
import re
import subprocess
import sys
import time
import types
import typing
import urllib.request
from pathlib import Path

import click

import retrytrap
from retrytrap.cli import main
from tests.released.stored import attributes, cli, environment, python, reported

ANY_TEXT = "any text"


def parameters(path, function):
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    required = [each.name for each in listed if each.default is each.empty and "VAR" not in each.kind.name]
    yield f"{path}() requires {required}"
    for position, each in enumerate(listed):
        place = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f" at {position}"
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"{path}({each.name}{default}) is {each.kind.description}{place}"


def members(path, cls):
    for name, hint in attributes(cls).items():
        yield from shape(f"{path}.{name}", hint)
    for name in dir(cls):
        if not name.startswith("_") and inspect.isfunction(method := getattr(cls, name, None)):
            yield from parameters(f"{path}.{name}", method)


def shape(path, hint):
    """A private class is known only by the path of fields that leads to it."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        for argument in arguments:
            yield from shape(path, argument)
    elif origin is typing.Literal:
        for value in arguments:
            yield from (f"{path} is {type(value).__name__}", f"{path} takes {value!r}")
    elif origin:
        yield f"{path} is {origin.__name__}"
        for position, argument in enumerate(arguments):
            yield from shape(f"{path}[{position if len(arguments) > 1 else ''}]", argument)
    elif hint is str:
        yield from (f"{path} is str", f"{path} takes {ANY_TEXT}")
    elif not getattr(hint, "__module__", "").startswith("retrytrap"):
        yield f"{path} is {getattr(hint, '__name__', hint)}"
    elif public := [name for name in retrytrap.__all__ if getattr(retrytrap, name) is hint]:
        yield f"{path} is {public[0]}"
    else:
        yield from members(path, hint)


def python_api():
    for name in retrytrap.__all__:
        thing = getattr(retrytrap, name)
        if not inspect.isclass(thing):
            yield from parameters(name, thing)
        else:
            yield f"{name} is {'an exception' if issubclass(thing, Exception) else 'a class'}"
            yield from members(name, thing)


def command_line():
    root = click.Context(main, **main.context_settings)
    commands = {name: main.get_command(root, name) for name in main.list_commands(root)}
    for name, command in {"retrytrap": main, **commands}.items():
        context = click.Context(command, parent=root)
        listed = command.get_params(context)
        arguments = [each for each in listed if isinstance(each, click.Argument)]
        yield f"{name} requires {sum(each.required for each in listed)} arguments or options"
        if "-- COMMAND" in command.get_usage(context):
            yield f"{name} takes a command after --"
        for each in listed:
            if each in arguments:
                yield from option(f"{name} <{arguments.index(each) + 1}: {each.human_readable_name}>", each)
            else:
                for spelling in each.opts + each.secondary_opts:
                    yield from option(f"{name} {spelling}", each)


def option(path, parameter):
    info = parameter.to_info_dict()
    # Versions of click differ in how they say that there is no default.
    default = info["default"] if isinstance(info["default"], str | int | float) else None
    many = parameter.multiple or parameter.nargs == -1
    if info.get("is_flag"):
        yield f"{path} is a flag, {'on' if default else 'off'} by default"
    else:
        yield f"{path} is {'many of' if many else 'one'} {parameter.type.name}, by default {default!r}"
    if parameter.envvar:
        yield f"{path} reads ${parameter.envvar}"
    for choice in getattr(parameter.type, "choices", ()):
        yield f"{path} takes {choice!r}"
    if isinstance(parameter.type, click.IntRange | click.FloatRange):
        for number in (0, 1, 2, 256, 65535, 10**7):  # the released bounds: a range may widen
            with contextlib.suppress(click.BadParameter):
                parameter.type.convert(number, None, None)
                yield f"{path} takes {number}"


def keys(path, data):
    if isinstance(data, dict):
        for key, value in data.items():
            yield f"{path}.{key}"
            yield from keys(f"{path}.{key}", value)
    elif isinstance(data, list):
        for item in data:
            yield from keys(f"{path}[]", item)


def json_report():
    yield from keys("report", reported("audit blind.cassette mcp.cassette missing.cassette")[1])
    yield from keys("report", reported("audit stream.cassette")[1])
    yield from keys("report", reported("explore refund-retry --only rerun -- python agent.py blind")[1])


def ask(url, method, body=None, token=""):
    request = urllib.request.Request(
        url, body and body.encode(), {"Authorization": f"Bearer {token}"}, method=method
    )
    try:
        answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        return answer.status, json.load(answer)


def serve():
    words = [sys.executable, "-m", "retrytrap", "serve", "--ready-file", "ready.json"]
    with subprocess.Popen(words, env=environment(), stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 60
            while not Path("ready.json").exists():
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            yield from control_api(json.loads(Path("ready.json").read_text()))
        finally:
            server.terminate()
    yield f"serve ends with status {server.returncode} after a duplicate"


def control_api(ready):
    def route(name, body=None, token=ready["token"]):
        method, path = name.split()
        status, answer = ask(f"{ready['control']}/{path}", method, body, token)
        return keys(f"{name} {status}", answer)

    yield from (f"ready.{key}" for key in ready)
    yield from (
        f"ready.env.{key}" for key in ready["env"] if key.startswith(("RETRYTRAP_", "STRIPE_", "HTTPS_"))
    )
    yield from route("POST scenario", "refund-retry")
    yield from route("POST reset")
    yield from route("POST faults", '{"match": "payout", "kind": "close", "optional": true}')
    for _ in range(2):
        ask(f"{ready['direct']}/v1/refunds", "POST", "charge=ch_test_200&amount=7500", "sk_test_dummy")
    # The keys inside a body are Stripe's.
    yield from (key for key in route("GET exchanges?after=0") if ".json." not in key)
    yield from route("GET findings")
    yield from route("GET health")
    yield from route("GET health", token="wrong")
    yield from route("GET nothing")
    yield from route("POST faults", "{}")


def pytest_plugin():
    for name, listed in re.findall(
        r"@pytest\.mark\.(retrytrap\w*)\((.*?)\):", python("pytest --markers").stdout
    ):
        yield from parameters(name, eval(f"lambda {listed}: None"))
    for name, choices in re.findall(r"(--retrytrap[\w-]*)(?:[= ]\{(.*?)\})?", python("pytest --help").stdout):
        yield from (name, *(f"{name} takes {choice!r}" for choice in choices.split(",") if choice))


def scenario_schema():
    schema = json.loads(cli("scenarios --schema").stdout)

    def walk(path, node):
        # The names under $defs are those of private classes.
        if "$ref" in node:
            yield from walk(path, schema["$defs"][node["$ref"].rpartition("/")[2]])
        for choice in node.get("anyOf", ()):
            yield from walk(path, choice)
        if "type" in node:
            yield f"{path} is {node['type']}"
        if "default" in node:
            yield f"{path} is by default {node['default']!r}"
        yield from (f"{path} takes {value!r}" for value in node.get("enum", ()))
        if isinstance(node.get("items"), dict):
            yield from walk(f"{path}[]", node["items"])
        if "properties" in node:
            yield f"{path} requires {sorted(node.get('required', ()))}"
            for name, child in node["properties"].items():
                yield f"{path}.{name}"
                yield from walk(f"{path}.{name}", child)

    return walk("scenario", schema)


PARTS = [python_api, command_line, json_report, serve, pytest_plugin, scenario_schema]
