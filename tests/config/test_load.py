from pathlib import Path

import pytest

from retrytrap.config.load import load_config
from retrytrap.config.schema import Config
from retrytrap.model.errors import InputError

SETTINGS = """\
allow_writes = ["Mail.Example"]

[audit]
id_fields = "ticket"
window = 60

[[apis]]
host = "a.example"

[[apis]]
host = "b.example"

[[apis.effects]]
operation = "email"
match = "POST /send"
"""


@pytest.fixture(autouse=True)
def in_a_subfolder(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path / "sub")


def test_the_nearest_file_is_read():
    Path("../retrytrap.toml").write_text(SETTINGS, "utf-8-sig", newline="\r\n")
    config = load_config(None)
    assert config.allow_writes == ["mail.example"]
    assert (config.audit.id_fields, config.audit.window) == (["ticket"], 60)
    assert config.apis[1].effects[0].operation == "email"

    Path("pyproject.toml").write_text("[tool.retrytrap.audit]\nwindow = 5")
    assert load_config(None).audit.window == 5


@pytest.mark.parametrize("text", ["not toml", 'dependencies = ["retrytrap"]'])
def test_a_pyproject_without_our_table_is_passed_over(text):
    Path("pyproject.toml").write_text(text)
    assert load_config(None) == Config()


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("window", "windw", "c.toml: audit.windw: unknown key 'windw'. Did you mean 'window'?"),
        ("60", "-1", "c.toml: audit.window: expected a number >= 0"),
        ("match =", "macth =", "c.toml: apis[1].effects[0].macth: unknown key"),
        ('"b.example"', '"https://b.example"', "c.toml: apis[1]: `host` is"),
        ("Mail.Example", "https://mail.example", "c.toml: `allow_writes` takes host names"),
        ("60", "", "c.toml: this is not valid TOML"),
    ],
)
def test_a_mistake_is_given_its_file_key_and_cure(right, wrong, message):
    Path("c.toml").write_text(SETTINGS.replace(right, wrong))
    with pytest.raises(InputError) as raised:
        load_config(Path("c.toml"))
    assert str(raised.value).startswith(message)


def test_a_named_file_must_exist():
    with pytest.raises(InputError, match=r"absent\.toml: cannot be read"):
        load_config(Path("absent.toml"))
