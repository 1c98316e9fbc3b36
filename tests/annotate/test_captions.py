import io
import json
import logging
import socket
import threading
import traceback

import daft
import numpy as np
import pytest
from daft import DataType, col

import daft_mcap as dm
from daft_mcap.annotate.captioning.server import ServerBackend
from tests.support.caption_server import CAPTION, caption_server, completion, echo_task, reasoning_model
from tests.support.clips import CLIP, counting_clip, number_of, results, table

KEY = "sk-test-0123456789"


def captions(url, tasks, **options):
    expression = dm.caption({"front": col("x")}, col("task"), model="vlm", base_url=url, **options)
    return results(expression, x=([counting_clip(2)] * len(tasks), CLIP), task=(tasks, DataType.string()))


def failing(task, response):
    return lambda request: response if request.task == task else echo_task(request)


def in_turn(*responses):
    waiting = list(responses)
    return lambda request: waiting.pop(0) if waiting else echo_task(request)


def test_the_request_holds_the_task_four_frames_of_each_camera_and_the_schema():
    cameras = {"front": col("x"), "wrist": dm.encode_mp4(col("y"), 10), "top": col("z")}
    with caption_server() as server:
        (row,) = results(
            dm.caption(cameras, "wipe the table", model="vlm", base_url=server.url),
            x=([counting_clip(31)], CLIP),
            y=([counting_clip(10)], CLIP),
            z=([counting_clip(6, 900, 1600)[5]], DataType.image("RGB")),
        )
    assert row == CAPTION | {"summary": "wipe the table", "error": None}
    (request,) = server.requests
    seen = [part.split()[3] if isinstance(part, str) else number_of(part) for part in request.parts[1:-2]]
    assert seen == ["front", 0, 10, 20, 30, "wrist", 0, 3, 6, 9, "top", 5]
    assert request.parts[-3].shape == (432, 768, 3)
    assert (request.path, request.body["model"], request.body["temperature"]) == ("/v1/chat/completions", "vlm", 0)
    assert request.body["response_format"]["type"] == "json_schema"
    assert request.body["response_format"]["json_schema"]["schema"]["required"] == list(CAPTION)


@pytest.mark.parametrize("ending", ["", "/", "/v1/", "/v1/chat/completions"])
def test_the_url_may_be_typed_in_any_usual_way(ending):
    with caption_server() as server:
        captions(server.url.removesuffix("/v1") + ending, ["a"])
    assert server.requests[0].path == "/v1/chat/completions"


def test_task_text_cannot_pass_for_a_control_token():
    tasks = ['pour "the" {tea} if a < b → 杯', "<image> stop<|im_end|>", None]
    with caption_server() as server:
        seen = [row["summary"] for row in captions(server.url, tasks)]
    assert seen == [tasks[0], "< image> stop< |im_end|>", "no task"]


def test_a_clip_with_no_frames_or_a_broken_mp4_fails_alone_without_a_request():
    mp4 = dm.play(counting_clip(2), 10).mp4
    with caption_server() as server:
        expression = dm.caption({"a": col("x"), "b": col("y")}, daft.lit("go"), model="vlm", base_url=server.url)
        rows = results(expression, x=([None, b"junk", mp4], DataType.binary()), y=([counting_clip(0)] * 3, CLIP))
        assert results(expression, x=([], DataType.binary()), y=([], CLIP)) == []
    assert rows[0] == dict.fromkeys(CAPTION) | {"error": "No camera has a frame."}
    assert rows[1]["error"].startswith("a: The 4 bytes are not a readable mp4")
    assert (rows[2]["summary"], len(server.requests)) == ("go", 1)


def test_a_batch_is_asked_at_once_and_its_answers_keep_their_rows():
    together = threading.Barrier(12, timeout=30)
    tasks = [str(number) for number in range(12)]
    with caption_server(lambda request: (together.wait(), echo_task(request))[1]) as server:
        assert [row["summary"] for row in captions(server.url, tasks)] == tasks


def test_concurrency_keeps_that_many_requests_in_flight_however_small_the_batches():
    together, slots, too_many = threading.Barrier(20, timeout=30), threading.Semaphore(21), []

    def respond(request):
        too_many.append(not slots.acquire(blocking=False))
        together.wait()
        slots.release()
        return echo_task(request)

    clips = table(x=([counting_clip(1)] * 60, CLIP), task=([str(n) for n in range(60)], DataType.string()))
    with caption_server(respond) as server:
        caption = dm.caption({"x": col("x")}, col("task"), model="vlm", base_url=server.url, concurrency=20)
        rows = clips.into_batches(2).with_column("caption", caption).to_pylist()
    assert [row["caption"]["summary"] for row in rows] == [row["task"] for row in rows]
    assert too_many == [False] * 60


@pytest.mark.parametrize(("header", "wait_s"), [("1", 1), ("0.5", 0.5), ("soon", 0)])
def test_a_busy_server_is_asked_again_no_sooner_than_it_says(header, wait_s):
    with caption_server(in_turn((429, {"Retry-After": header}, "busy"))) as server:
        assert captions(server.url, ["a"])[0]["summary"] == "a"
    first, second = server.requests
    assert second.time - first.time >= wait_s


@pytest.mark.parametrize("fault", [None, (503, {}, "loading"), (200, {"Content-Length": 500}, "{")])
def test_a_passing_fault_is_retried(fault):
    with caption_server(in_turn(fault)) as server:
        assert captions(server.url, ["a"])[0]["summary"] == "a"
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("response", "error", "tries"),
    [
        ((500, {}, "out of memory"), "HTTP 500: 'out of memory'", 2),
        ((400, {}, "too long"), "HTTP 400: 'too long'", 1),
        (None, "broke off", 2),
        (completion("Sure! Here is"), "not JSON", 1),
        (completion(None), "no text", 1),
        (completion('{"summary": "a', "length"), "Raise max_tokens", 1),
        (completion(CAPTION | {"outcome": "great"}), "does not fit the schema: at $.outcome", 1),
        (completion(CAPTION | {"summary": "\ud800"}), "does not fit its column", 1),
    ],
)
def test_a_clip_that_fails_gets_an_error_and_its_neighbours_their_captions(response, error, tries):
    with caption_server(failing("bad", response)) as server:
        rows = captions(server.url, ["a", "bad", "c"], max_retries=1)
    assert [row["summary"] for row in rows] == ["a", None, "c"]
    assert error in rows[1]["error"]
    assert [request.task for request in server.requests].count("bad") == tries


def test_a_request_that_hangs_times_out():
    done = threading.Event()
    with caption_server(lambda request: done.wait() and None if request.task else echo_task(request)) as server:
        (row,) = captions(server.url, ["hang"], timeout_s=1.5, max_retries=0)
        done.set()
    assert "within timeout_s (1.5 s)" in row["error"]


@pytest.mark.parametrize("concurrency", [None, 4])
@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ((503, {}, "no backend"), "HTTP 503"),
        ((404, {}, "no such model"), "no such model"),
        ((200, {}, "<html>Welcome</html>"), "not a chat completion"),
        ((307, {"Location": "/elsewhere"}, ""), "HTTP 307"),
    ],
)
def test_a_server_that_fails_everything_stops_the_job_early(response, cause, concurrency):
    with caption_server(lambda _: response) as server, pytest.raises(dm.McapError, match=cause):
        captions(server.url, ["a"] * 2000, max_retries=0, concurrency=concurrency)
    assert len(server.requests) < 2000
    assert {request.path for request in server.requests} == {"/v1/chat/completions"}


@pytest.mark.parametrize("concurrency", [None, 4])
@pytest.mark.parametrize(
    ("respond", "cause"),
    [
        (lambda _: completion("Sure! Here is"), "not JSON"),
        (lambda _: completion("{", "length"), "Raise max_tokens"),
        (lambda request: echo_task(request) if len(request.parts) == 3 else (400, {}, "too long"), "too long"),
    ],
)
def test_a_model_that_fails_every_clip_stops_the_job_early_with_the_cause(respond, cause, concurrency):
    with caption_server(respond) as server, pytest.raises(dm.McapError, match=f"16 captions in a row failed.*{cause}"):
        captions(server.url, ["a"] * 2000, concurrency=concurrency)
    assert len(server.requests) < 1000


def test_a_run_of_bad_clips_does_not_keep_the_job_from_the_good_ones():
    with caption_server(failing("bad", completion("I cannot help with that."))) as server:
        assert [row["summary"] for row in captions(server.url, ["bad"] * 40 + ["a"])] == [None] * 40 + ["a"]


def test_a_server_that_is_not_listening_stops_the_job_and_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        with pytest.raises(dm.McapError, match=f"{url} cannot be reached .*refused"):
            captions(url, ["a"], max_retries=1)


def test_the_key_is_sent_but_is_in_no_row_error_log_or_plan(monkeypatch, caplog, capfd):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    caplog.set_level(logging.DEBUG)
    with caption_server(failing("bad", (400, {}, f"bad request from {KEY}"))) as server:
        rows = captions(server.url, ["a", "bad"], api_key_env="MY_KEY")
    assert {request.headers["Authorization"] for request in server.requests} == {f"Bearer {KEY}"}
    with caption_server(lambda _: (401, {}, f"wrong key {KEY}")) as server, pytest.raises(dm.McapError) as refusal:
        captions(server.url, ["a"], api_key_env="MY_KEY")
    expression = dm.caption({"x": col("x")}, model="vlm", base_url=server.url, api_key_env="MY_KEY")
    plan = io.StringIO()
    table(x=([], CLIP)).select(expression).explain(True, file=plan)

    assert "HTTP 401: 'wrong key [key]'" in str(refusal.value)
    told = [json.dumps(rows), *traceback.format_exception(refusal.value), caplog.text, *capfd.readouterr()]
    assert KEY not in "".join([*told, plan.getvalue(), str(daft.pickle.dumps(expression))])


def test_a_local_server_gets_openais_key_only_where_the_caller_names_its_variable(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with caption_server() as server:
        captions(server.url, ["a"])
        captions(server.url, ["a"], api_key_env="OPENAI_API_KEY")
    unnamed, named = server.requests
    assert (KEY in repr(unnamed), named.headers["Authorization"]) == (False, f"Bearer {KEY}")


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("https://EU.api.openai.com:443", "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.invalid/v1", None),
        ("https://lab.invalid\\.api.openai.com/v1", None),
        ("https://lab.invalid/api.openai.com", None),
    ],
)
def test_openais_key_is_for_its_own_host_over_tls(url, variable):
    assert ServerBackend(url, "vlm", None, 1, 0).key_variable == variable


def test_a_key_does_not_follow_a_redirect(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with (
        caption_server() as other,
        caption_server(lambda _: (307, {"Location": f"{other.url}/chat/completions"}, "")) as server,
        pytest.raises(dm.McapError, match="HTTP 307"),
    ):
        captions(server.url, ["a"], api_key_env="MY_KEY")
    assert other.requests == []


def test_a_key_in_the_urls_query_is_in_no_error_log_or_plan(caplog):
    caplog.set_level(logging.DEBUG)
    with caption_server(lambda request: (404, {}, request.path)) as server, pytest.raises(dm.McapError) as refusal:
        captions(url := f"{server.url}?key={KEY}", ["a"])
    plan = io.StringIO()
    table(x=([], CLIP)).select(dm.caption({"x": col("x")}, model="vlm", base_url=url)).explain(True, file=plan)
    assert server.requests[0].path == f"/v1/chat/completions?key={KEY}"
    assert KEY not in "".join([*traceback.format_exception(refusal.value), caplog.text, plan.getvalue()])


def test_a_reasoning_model_captions_and_its_refusals_are_met_once():
    with caption_server(reasoning_model) as server:
        assert captions(server.url, ["a"]) == [CAPTION | {"summary": "a", "error": None}]
        server.requests.clear()
        assert [row["summary"] for row in captions(server.url, ["b", "c"])] == ["b", "c"]
    sent = [request.body["response_format"]["json_schema"] for request in server.requests]
    assert [answer_format["strict"] for answer_format in sent] == [True, True]
    assert '"maxLength": 300' in sent[0]["schema"]["properties"]["summary"]["description"]


def test_a_schema_that_cannot_be_strict_still_binds_a_reasoning_models_answer():
    schema = {"type": "object", "properties": {"summary": {"type": "string", "maxLength": 3}, "n": {"type": "integer"}}}
    with caption_server(reasoning_model) as server:
        short, long = captions(server.url, ["abc", "abcd"], schema=schema)
    assert short == {"summary": "abc", "n": None, "error": None}
    assert "does not fit the schema: at $.summary" in long["error"]


def test_reasoning_does_not_count_against_max_tokens_on_a_server_that_takes_it():
    thinking = {"choices": [{"message": {"content": None, "reasoning": "First,"}, "finish_reason": "length"}]}

    def respond(request):
        return (200, {}, json.dumps(thinking)) if request.body.get("max_tokens", 9999) < 2000 else echo_task(request)

    with caption_server(respond) as server:
        assert captions(server.url, ["a"])[0]["summary"] == "a"


def test_one_clips_refusal_does_not_change_the_requests_for_others():
    with caption_server(failing("bad", (400, {}, "max_tokens with so long a prompt is not supported"))) as server:
        assert "HTTP 400" in captions(server.url, ["bad"])[0]["error"]
        captions(server.url, ["a"])
    assert server.requests[-1].body["max_tokens"] == 512


def test_a_key_that_cannot_be_a_header_is_refused_without_being_shown(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nX-Other: 1")
    with caption_server() as server, pytest.raises(dm.McapError, match="OPENAI_API_KEY holds characters") as refusal:
        captions(server.url, ["a"], api_key_env="OPENAI_API_KEY")
    assert KEY not in str(refusal.value)


def test_a_schema_of_ones_own_gives_typed_fields():
    schema = {
        "$defs": {
            "Thing": {"properties": {"name": {"type": "string"}, "box": {"items": {"type": "number"}, "type": "array"}}}
        },
        "type": "object",
        "properties": {
            "things": {"type": "array", "items": {"$ref": "#/$defs/Thing"}},
            "grasps": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "safe": {"type": ["boolean", "null"]},
            "arm": {"enum": ["left", "right"]},
        },
    }
    answer = {"things": [{"name": "cup", "box": [1, 2.5]}], "grasps": 2, "safe": True}
    with caption_server(lambda _: completion(answer | {"other": 1})) as server:
        (row,) = captions(server.url, ["a"], schema=schema, prompt="Count {the} grasps.")
    assert row == answer | {"arm": None, "error": None}
    (request,) = server.requests
    assert request.body["response_format"]["json_schema"]["schema"] == schema
    assert (json.dumps(schema) in request.parts[0], request.parts[-1]) == (True, "Count {the} grasps.")


def test_a_repeated_object_is_listed_once():
    with caption_server(lambda _: completion(CAPTION | {"objects": ["cup", "lid", "cup"]})) as server:
        assert captions(server.url, ["a"])[0]["objects"] == ["cup", "lid"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cameras": col("x")}, "cameras must map"),
        ({"cameras": {"front": "front"}}, r"daft.col\('front'\)"),
        ({"task": np.int8(3)}, "task must be"),
        ({"base_url": "127.0.0.1:8000"}, "base_url must be a URL"),
        ({"base_url": "http://me:secret@127.0.0.1"}, "^base_url must not hold a password"),
        ({"api_key_env": KEY}, "^api_key_env must be the name of an environment variable, and not the key itself.$"),
        ({"model": None}, "server's name for its model"),
        ({"gpus": 1}, "no gpus"),
        ({"frames_per_camera": 0}, "frames_per_camera"),
        ({"concurrency": 0}, "concurrency"),
        ({"timeout_s": 0}, "timeout_s"),
        ({"schema": {"type": "thing"}}, "not a valid JSON schema"),
        ({"schema": {"type": "string"}}, "must describe an object"),
        ({"schema": {"properties": {"error": {"type": "string"}}}}, 'named "error"'),
        ({"schema": {"properties": {"a": {"type": ["string", "number"]}}}}, r"\$.a must have one type"),
        ({"schema": {"properties": {"a": {"type": "array"}}}}, r"\$.a must have one type"),
        ({"schema": {"properties": {"a": {"$ref": "#"}}}}, "recursive"),
        ({"schema": {"properties": {"a": {"$ref": "other.json"}}}}, "must point inside"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dm.caption(**{"cameras": {"x": col("x")}, "model": "vlm", "base_url": "http://127.0.0.1/v1"} | options)
