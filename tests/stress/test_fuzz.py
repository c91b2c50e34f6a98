"""Whatever a file holds, there is a result or a clear error."""

import contextlib
import gzip
import io
import json
import random
import resource
import sys

import pytest

from retrytrap import InputError, audit_files, read_recording
from retrytrap.cassette.har_export import write_har
from retrytrap.cassette.text_form import write_text
from retrytrap.config.load import load_config
from retrytrap.config.schema import Config
from retrytrap.formats.compression import decode
from retrytrap.formats.forms import parse_form
from retrytrap.model.http import MAX_BODY, Response
from retrytrap.providers import Providers
from retrytrap.replay import Replayer, ReplaySettings
from retrytrap.report.show import show
from retrytrap.scenario.load import dump_scenario, load_scenario
from retrytrap.tools.derive import derive
from retrytrap.verdict.judge import judge
from tests.audit.test_cases import CASES
from tests.audit.wire import cassette
from tests.cassette.test_other_formats import FILES
from tests.stress.sizes import scaled
from tests.support.command import ROOT, cli

pytestmark = pytest.mark.slow

ROUNDS = scaled(150, 5000)
SPLINTERS = [
    b"",
    b"null",
    b"[]",
    b"{}",
    b"-1",
    b"1e999",
    b'"',
    b"\\ud800",
    b"\xff",
    b"\0",
    b"\n",
    b"&a ",
    b"*a",
    b": ",
    b"[" * 300,
    b"9" * 5000,
]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    10**18,
    "",
    "x",
    "list",
    "charge",
    [],
    [None],
    [[]],
    {},
    {"id": {}},
    {"object": "list"},
]
CASSETTE = ROOT / "cassettes" / "verify-first.cassette"
CONFIG = b"""allow_writes = ["a.test"]\n[redact]\nfields = ["a.b"]\npatterns = ["x+"]\n[audit]\nwindow = 5
[[apis]]\nhost = "a.test"\n[[apis.effects]]\noperation = "pay"\nmatch = "POST /a/{b}"\namount = "c"\n"""


def exported():
    write_text(read_recording(CASSETTE), out := io.StringIO())
    return out.getvalue().encode()


def damaged(data, chance):
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data) + 1)
        data = data[:start] + chance.choice(SPLINTERS) + data[start + chance.choice((0, 1, 1, 8, 60)) :]
    return data


def oddly_typed(value, chance, odds):
    if chance.random() < odds:
        return chance.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {name: oddly_typed(item, chance, odds) for name, item in value.items()}
    return [oddly_typed(item, chance, odds) for item in value] if isinstance(value, list) else value


def variants(data):
    chance = random.Random(len(data))
    for number in range(ROUNDS):
        if number % 2 and data.startswith((b"{", b"[")):
            yield json.dumps(oddly_typed(json.loads(data), chance, 0.02)).encode()
        else:
            yield damaged(data, chance)


def use(recording):
    judge([recording], Config())
    show(recording, io.StringIO(), providers=Providers(), full=True)
    write_har(recording, io.StringIO())
    write_text(recording, io.StringIO())
    tape = Replayer(recording, Providers(), ReplaySettings())
    for exchange in recording.exchanges:
        tape.play(exchange.request)
    with contextlib.suppress(InputError):
        dump_scenario(derive(recording, Config()))


def results(path, data, read):
    """How many variants could be read. Any error but ours fails the test."""
    read_count = 0
    for variant in variants(data):
        path.write_bytes(variant)
        with contextlib.suppress(InputError):
            read(path)
            read_count += 1
    return read_count


@pytest.mark.parametrize("name", [*FILES, "text", "cassette"])
def test_recordings(tmp_path, name):
    data = FILES.get(name) or (exported() if name == "text" else CASSETTE.read_bytes())
    assert results(tmp_path / "x", data, lambda path: use(read_recording(path))) < ROUNDS


@pytest.mark.parametrize("name", ["refund-model-fails", "charge-502", "refund-webhook-twice"])
@pytest.mark.parametrize("as_json", [False, True])
def test_scenarios(tmp_path, name, as_json):
    from retrytrap.scenario.load import to_data

    data = (
        json.dumps(to_data(load_scenario(name, Config()))).encode()
        if as_json
        else (ROOT / "scenarios" / f"{name}.yaml").read_bytes()
    )
    assert (
        0
        < results(tmp_path / "x.yaml", data, lambda path: dump_scenario(load_scenario(str(path), Config())))
        < ROUNDS
    )


def test_settings_and_forms(tmp_path):
    assert 0 < results(tmp_path / "retrytrap.toml", CONFIG, load_config) < ROUNDS
    assert all(
        isinstance(parse_form(form.decode(errors="replace")), dict)
        for form in variants(b"a[b][]=1&a[0]=%zz&c[][d]=2")
    )


def test_answers_with_fields_of_any_type():
    chance = random.Random(0)
    for _ in range(ROUNDS * 3):
        run = cassette(*chance.choice(CASES)[2])
        for exchange in run.exchanges:
            if answer := exchange.outcome.answer:
                exchange.outcome.answer = Response(
                    status=answer.status, body=json.dumps(oddly_typed(answer.json(), chance, 0.15)).encode()
                )
        use(run)
        assert judge([run], Config()).exchanges == len(run.exchanges)


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory")
@pytest.mark.parametrize(
    ("command", "content", "said"),
    [
        ("scenarios", 2**20 + 1, "1 MiB"),
        ("scenarios", "seed: " + "[" * 100_000, "100"),
        ("scenarios", LAUGHS, "alias"),
        ("audit", 512 * 2**20 + 1, "512 MiB"),
        ("audit", '{"log": ' + "[" * 100_000, "nested"),
        ("audit", LAUGHS, "alias"),
    ],
    ids=["size", "depth", "aliases"] * 2,
)
def test_a_limit_is_refused_under_a_cap_on_memory_and_time(here, command, content, said):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    with (here / "big.yaml").open("w") as file:
        file.write(content if isinstance(content, str) else "# a comment\n")
        file.truncate(None if isinstance(content, str) else content)
    ended = cli(command, "big.yaml", preexec_fn=cap)
    assert (ended.returncode, "big.yaml" in ended.stderr, said in ended.stderr) == (2, True, True), (
        ended.stderr
    )


def test_a_compression_bomb_is_stored_as_length_and_hash():
    bomb = gzip.compress(bytes(MAX_BODY // 4), 1) * 100
    stored = decode(Response(status=200, headers=[("Content-Encoding", "gzip")], body=bomb))
    assert (stored.body, stored.omitted.length) == (b"", len(bomb))


def test_a_cassette_cut_at_any_byte_never_passes(tmp_path):
    data = CASSETTE.read_bytes()
    for end in range(0, len(data), scaled(37, 1)):
        (tmp_path / "x.cassette").write_bytes(data[:end])
        assert audit_files(tmp_path / "x.cassette").result == "inconclusive"
