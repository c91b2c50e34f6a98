"""Whatever a file holds, there is a result or a clear error.

To refuse every file would satisfy that, so the original must open too, and so must a share of its mutants.
"""

import contextlib
import gzip
import io
import json
import random
import resource
import sys

import msgspec
import pytest

from retrytrap import InputError, audit_files, read_recording
from retrytrap.api import open_recording
from retrytrap.cassette import frames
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
from retrytrap.scenario.load import dump_scenario, load_scenario, to_data
from retrytrap.tools.derive import derive
from tests.cassette.foreign.test_formats import FILES
from tests.judge.test_cases import CASES
from tests.judge.verdicts import cassette
from tests.stress.sizes import scaled
from tests.support.command import ROOT, cli
from tests.support.judging import judge

pytestmark = pytest.mark.slow

ROUNDS = scaled(150, 5000)
# Few files survive random damage: from a tenth to a half, by format.
FAIR_SHARE = ROUNDS // 20
FRAGMENTS = [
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
        data = data[:start] + chance.choice(FRAGMENTS) + data[start + chance.choice((0, 1, 1, 8, 60)) :]
    return data


def oddly_typed(value, chance, odds):
    if chance.random() < odds:
        return chance.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {name: oddly_typed(item, chance, odds) for name, item in value.items()}
    return [oddly_typed(item, chance, odds) for item in value] if isinstance(value, list) else value


def mutants(data):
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
    replayer = Replayer(recording, Providers(), ReplaySettings())
    for exchange in recording.exchanges:
        replayer.play(exchange.request)
    with contextlib.suppress(InputError):
        dump_scenario(derive(recording, Config()))


def reframed_mutants(data):
    """Cassettes with one record changed and its checksums renewed, so that the damage reaches the decoder."""
    chance = random.Random(len(data))
    records = list(frames.scan(io.BytesIO(data), len(frames.PREAMBLE), len(data)))
    for number in range(ROUNDS):
        kind, seq, start, payload = chance.choice(records)
        if number % 2:
            changed = msgspec.msgpack.encode(oddly_typed(msgspec.msgpack.decode(payload), chance, 0.05))
        else:
            changed = damaged(payload, chance)
        before, after = data[: start - frames.HEAD_SIZE], data[start + len(payload) :]
        yield before + frames.frame(kind, seq, changed) + after


def count_opened(path, data, read, mutate=mutants):
    """How many mutants could be read. Any error but ours fails the test, as does any for the original."""
    path.write_bytes(data)
    read(path)
    opened = 0
    for mutant in mutate(data):
        path.write_bytes(mutant)
        with contextlib.suppress(InputError):
            read(path)
            opened += 1
    return opened


def use_file(path):
    use(read_recording(path))


def original(name):
    return FILES.get(name) or (exported() if name == "text" else CASSETTE.read_bytes())


@pytest.mark.parametrize("name", [*FILES, "text", "cassette"])
def test_an_undamaged_recording_opens_and_gives_a_scenario(tmp_path, name):
    (path := tmp_path / "x").write_bytes(original(name))
    recording = read_recording(path)
    assert recording.exchanges
    assert derive(recording, Config()).seed


@pytest.mark.parametrize("name", [*FILES, "text", "cassette"])
def test_recordings(tmp_path, name):
    mutate = reframed_mutants if name == "cassette" else mutants
    assert FAIR_SHARE <= count_opened(tmp_path / "x", original(name), use_file, mutate) < ROUNDS


def test_a_cassette_that_fails_its_checksums_is_refused_but_can_be_salvaged(tmp_path):
    def salvage(path):
        use(open_recording(path, Config(), salvage=True))

    assert count_opened(tmp_path / "x", original("cassette"), use_file) < ROUNDS
    assert count_opened(tmp_path / "x", original("cassette"), salvage) > 0.9 * ROUNDS


@pytest.mark.parametrize("name", ["refund-model-fails", "charge-502", "refund-webhook-twice"])
@pytest.mark.parametrize("as_json", [False, True])
def test_scenarios(tmp_path, name, as_json):
    data = (
        json.dumps(to_data(load_scenario(name, Config()))).encode()
        if as_json
        else (ROOT / "scenarios" / f"{name}.yaml").read_bytes()
    )
    assert (
        FAIR_SHARE
        <= count_opened(
            tmp_path / "x.yaml", data, lambda path: dump_scenario(load_scenario(str(path), Config()))
        )
        < ROUNDS
    )


def test_settings_and_forms(tmp_path):
    assert 0 < count_opened(tmp_path / "retrytrap.toml", CONFIG, load_config) < ROUNDS
    forms = [parse_form(form.decode(errors="replace")) for form in mutants(b"a[b][]=1&a[0]=%zz&c[][d]=2")]
    assert all(isinstance(form, dict) for form in forms)
    assert sum("a" in form for form in forms) >= FAIR_SHARE


def test_answers_with_fields_of_any_type():
    chance = random.Random(0)
    for _ in range(ROUNDS * 3):
        run = cassette(*chance.choice(list(CASES.values()))[1])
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
