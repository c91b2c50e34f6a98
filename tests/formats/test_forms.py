import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrytrap.formats.forms import encode_form, flatten, params_of, parse_form
from retrytrap.model.http import Request

names = st.text("abc _é&=%", min_size=1, max_size=4)
values = st.recursive(
    st.text(max_size=5),
    lambda inner: st.lists(inner, min_size=1, max_size=3) | st.dictionaries(names, inner, min_size=1),
    max_leaves=10,
)


@given(st.dictionaries(names, values, max_size=4), st.randoms())
def test_a_form_means_the_same_in_any_order(params, random):
    fields = encode_form(params).split("&")
    random.shuffle(fields)
    assert parse_form("&".join(fields)) == params


@given(st.text("ab01[]=&%5BD+"))
def test_any_text_parses_and_gains_no_values(text):
    assert len(list(flatten(parse_form(text)))) <= text.count("&") + 1


@pytest.mark.parametrize(
    ("text", "params"),
    [
        ("expand[]=a&expand%5B%5D=b", {"expand": ["a", "b"]}),
        ("metadata[0]=x", {"metadata": {"0": "x"}}),
        ("i[][x]=1&i[][y]=2&i[][x]=3", {"i": [{"x": "1", "y": "2"}, {"x": "3"}]}),
        ("a=1&a=2&b", {"a": "2", "b": ""}),
        ("a" + "[b]" * 5000 + "=1", {"a" + "[b]" * 5000: "1"}),
    ],
    ids=range(5),
)
def test_spellings(text, params):
    assert parse_form(text) == params


def test_parameters_come_from_the_query_and_any_kind_of_body():
    def params(content_type, body):
        headers = [("Content-Type", content_type)]
        return params_of(Request(method="POST", host="h", path="/", query="q=1", headers=headers, body=body))

    part = b'--x\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n\xff\x00\r\n--x--\r\n'
    assert params("multipart/form-data; boundary=x", part) == {"q": "1", "f": b"\xff\x00"}
    assert params("application/json", b'{"n": 2}') == {"q": "1", "n": 2}
    assert params("image/png", b"n=2") == {"q": "1"}
