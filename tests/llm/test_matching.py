"""Conversations, against a scripted server and an oracle that share no code with retrytrap."""

import json
import random
import string
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrytrap import read_recording
from retrytrap.config.schema import Config
from retrytrap.llm.answers import renamer
from retrytrap.llm.dialects import Reader, read_answer
from retrytrap.llm.matching import Pattern
from retrytrap.llm.recorded import RecordedModel
from retrytrap.model.http import Response
from retrytrap.model.recording import Outcome
from retrytrap.run.workload import library_of
from tests.redact.messages import CARD, another_machine, redacted
from tests.support.recordings import ok, post, recording, replayer_of, why

A, B = "re_3Qiw2nEz5PJ8KzUUYEU3ZOzs", "re_UGoNE06vqVQGDvv0npxesHkC"


def chat(*messages, **fields):
    body = {"model": "m", "messages": list(messages), **fields}
    return post("/v1/chat/completions", body, host="api.openai.com")


def system(text):
    return chat({"role": "system", "content": text})


def calls(*names):
    made = [{"id": f"c{name}", "function": {"name": name, "arguments": "{}"}} for name in names]
    return {"role": "assistant", "tool_calls": made}


def result(name, text):
    return {"role": "tool", "tool_call_id": f"c{name}", "content": text}


def says(text):
    return ok({"choices": [{"message": {"role": "assistant", "content": text}}]})


def key(request):
    return Pattern(Reader().read(request)).key


def words(played):
    return played.outcome.seen.json()["choices"][0]["message"]["content"]


FORMATS = [
    *(
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%S.%f%z",
        "%Y-%m-%d %H:%M:%S UTC",
        "%A, %B %d, %Y",
        "%d %b %Y at %I:%M %p",
        "%c",
    ),
    *("%m/%d/%Y", "%d.%m.%Y %H:%M", "%a, %d %b %Y %H:%M:%S GMT", "%A", "%B %Y", "%H:%M", "%s", "%Y%m%d"),
]
MOMENTS = st.datetimes(datetime(2020, 1, 1), datetime(2040, 1, 1), timezones=st.just(UTC))


@given(st.sampled_from(FORMATS), MOMENTS, MOMENTS)
def test_the_date_does_not_count(form, one, other):
    assert len({key(system(f"Today is {each.strftime(form)}. Be kind.")) for each in (one, other)}) == 1


@given(
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    st.integers(),
)
def test_ids_match_exactly_when_one_renaming_fits(first, second, seed):
    def asked(numbers, salt):
        ids = (
            "".join(random.Random(f"{seed}{salt}{n}").choices(string.ascii_letters + string.digits, k=24))
            for n in numbers
        )
        return key(system(", then ".join(f"re_{each}" for each in ids)))

    fits = len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))
    assert (asked(first, "a") == asked(second, "b")) == fits


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (system("Refund up to $75."), system("Refund up to $750.")),
        (system('{"amount": 10000000}'), system('{"amount": 20000000}')),
        (system("Never refund on Friday."), system("Never refund on Monday.")),
        (system("Use tier_1."), system("Use tier_2.")),
        (system("Call /v1/refunds."), system("Call /v1/payouts.")),
        (system(A), system(A.replace("re_", "ch_"))),
        (chat(model="gpt-4o-2024-05-13"), chat(model="gpt-4o-2024-08-06")),
        (chat(temperature=0), chat(temperature=1)),
        (
            chat(tools=[{"function": {"name": "a", "description": "x"}}]),
            chat(tools=[{"function": {"name": "a"}}]),
        ),
        (chat(calls("a"), result("a", "ok")), chat(calls("a"), result("a", "failed"))),
        (
            chat(calls("a", "b"), result("a", "yes"), result("b", "no")),
            chat(calls("a", "b"), result("a", "no"), result("b", "yes")),
        ),
    ],
)
def test_these_differ(one, other):
    assert key(one) != key(other)


def test_the_tags_of_placeholders_do_not_count():
    asked = system(f"Pay by {CARD}, with password=hunter22")
    here = key(redacted(asked))
    with another_machine():
        assert key(redacted(asked)) == here
    assert key(system("Pay by XXXXXXXXXXXX4242, with password=REDACTED")) == here


def test_the_four_formats_are_one_form():
    arguments = {"charge": "ch_1"}
    function = {"name": "refund", "arguments": json.dumps(arguments)}
    user = {"role": "user", "content": "Go."}
    bodies = {
        "/v1/chat/completions": {
            "messages": [
                {"role": "developer", "content": "Be kind."},
                user,
                {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]},
                {"role": "tool", "tool_call_id": "a", "content": '{"done": true}'},
            ]
        },
        "/v1/responses": {
            "instructions": "Be kind.",
            "stream": True,
            "input": [
                user,
                {"type": "function_call", "call_id": "b", **function},
                {"type": "function_call_output", "call_id": "b", "output": '{"done":true}'},
            ],
        },
        "/v1/messages": {
            "system": [{"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}}],
            "messages": [
                user,
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "c", "name": "refund", "input": arguments}],
                },
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "c", "content": '{"done": true}'}],
                },
            ],
        },
        "/v1beta/models/m:streamGenerateContent": {
            "systemInstruction": {"parts": [{"text": "Be kind."}]},
            "contents": [
                {"role": "user", "parts": [{"text": "Go."}]},
                {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": arguments}}]},
                {
                    "role": "user",
                    "parts": [{"functionResponse": {"name": "refund", "response": {"done": True}}}],
                },
            ],
        },
    }
    assert len({key(post(path, body | {"model": "m"})) for path, body in bodies.items()}) == 1


def test_parallel_results_match_in_any_order():
    results = [result("a", A), result("b", "sent")]
    played = replayer_of((chat(calls("a", "b"), *results), says("Done."))).play(
        chat(calls("a", "b"), *results[::-1])
    )
    assert (words(played), played.outcome.loose) == ("Done.", ("the order of tool results",))


def test_an_equal_request_is_preferred_and_an_answer_is_used_once():
    monday, tuesday = system("Is 2024-01-01 a Monday?"), system("Is 2024-01-02 a Monday?")
    replayer = replayer_of((monday, says("Yes.")), (tuesday, says("No.")))
    assert [words(replayer.play(each)) for each in (tuesday, monday)] == ["No.", "Yes."]
    assert "used once" in why(replayer, monday)


def test_volatile_settings_add_to_what_is_set_aside():
    then, now = chat(result("a", f"{A} took 5 ms"), seed=1), chat(result("a", f"{B} took 71 ms"), seed=2)
    replayer = replayer_of((then, says(f"It is {A}.")), volatile=["seed"], volatile_patterns=[r"\d+ ms"])
    assert words(replayer.play(now)) == f"It is {B}."


@given(st.lists(st.sampled_from([A, f"{A}x", " ", "."]), max_size=8), st.lists(st.integers(0, 200)))
def test_an_id_is_renamed_wherever_a_stream_splits_it(parts, cuts):
    text, ends = " ".join(parts), sorted(cuts)
    pieces = [text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]
    assert "".join(renamer({A: B})(pieces)) == " ".join(B if part == A else part for part in parts)


WORDS = "role content type tool_calls function id name parts functionCall output input text"
NAMES = st.sampled_from(WORDS.split())
ANY_JSON = st.recursive(
    st.none()
    | st.integers(0, 2)
    | NAMES
    | st.sampled_from(["tool", "tool_use", "tool_result", "function_call"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
)


@given(
    st.sampled_from(["/chat/completions", "/responses", "/v1/messages", "/models/m:generateContent"]),
    ANY_JSON,
)
def test_a_body_of_any_shape_is_matched_with_itself(path, value):
    names = ("messages", "input", "contents", "tools", "system", "choices", "output", "content", "candidates")
    body = dict.fromkeys(names, value)
    request = post(path, body, host="api.openai.com")
    found = RecordedModel(library_of([recording((request, ok(body)))], Config()), "retry").answer(
        request, disturbed=False
    )
    assert found.source == "recorded"


def test_a_stream_that_broke_off_is_no_answer():
    head = {"status": 200, "headers": [("Content-Type", "text/event-stream")], "cut": True}
    bodies = b'data: {"choices": []}\n\n', b'data: {"choices": []}\n\ndata: [DONE]\n\n'
    recordings = [recording((system("Hi."), Outcome(answer=Response(body=body, **head)))) for body in bodies]
    assert [len(library_of([each], Config()).answers) for each in recordings] == [0, 1]


@pytest.mark.parametrize(
    "name", ["llm-openai-gzip-tools", "llmanthropic-sse-gzip-tools", "llmanthropic-sse-thinking"]
)
def test_real_answers_hold_the_calls_that_the_next_request_repeats(shared, name):
    real = read_recording(shared / "recordings" / f"{name}.yaml")
    model, made = RecordedModel(library_of([real], Config()), "stop"), []
    for exchange in real.exchanges:
        asked = Reader().read(exchange.request)
        assert [(call.id, call.name, call.arguments) for call in asked.calls] == made
        then, now = (
            read_answer(asked.dialect, answer).calls
            for answer in (exchange.outcome.answer, model.answer(exchange.request, disturbed=False).response)
        )
        assert [(call.name, call.arguments) for call in then] == [(call.name, call.arguments) for call in now]
        assert {call.id for call in then}.isdisjoint(call.id for call in now)
        made += [(call.id, call.name, call.arguments) for call in then]
    assert made
