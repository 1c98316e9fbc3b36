"""A mock of an OpenAI-compatible server, on loopback."""

import base64
import io
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic

import numpy as np
from PIL import Image

CAPTION = {
    "summary": "An arm moves.",
    "action": "reach",
    "objects": ["cup"],
    "outcome": "unclear",
    "quality_problems": [],
}


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    time: float = field(default_factory=monotonic)

    @property
    def parts(self):
        """The message's texts, and its pictures as arrays."""
        return [
            part["text"]
            if part["type"] == "text"
            else np.array(Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2]))))
            for part in self.body["messages"][0]["content"]
        ]

    @property
    def task(self):
        texts = [part.get("text", "") for part in self.body["messages"][0]["content"]]
        return next((text[6:-1] for text in texts if text.startswith("Task: ")), None)


def completion(answer, finish_reason="stop"):
    content = json.dumps(answer) if isinstance(answer, dict) else answer
    return 200, {}, json.dumps({"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]})


def echo_task(request):
    return completion(CAPTION | {"summary": request.task or "no task"})


def reasoning_model(request):
    """Refuses what OpenAI's reasoning models and its strictest Structured Outputs do, and thinks for 2,000 tokens."""
    body, answer_format = request.body, request.body["response_format"]["json_schema"]
    if "max_tokens" in body:
        message = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
        return _refusal("max_tokens", "unsupported_parameter", f"Unsupported parameter: {message}")
    if body.get("temperature", 1) != 1:
        message = "'temperature' does not support 0 with this model. Only the default (1) value is supported."
        return _refusal("temperature", "unsupported_value", f"Unsupported value: {message}")
    if answer_format["strict"] and (fault := next(_not_strict(answer_format["schema"]), None)):
        return _refusal("response_format", None, f"Invalid schema for response_format 'caption': {fault}")
    return completion("", "length") if body.get("max_completion_tokens", 9999) < 2100 else echo_task(request)


def _refusal(param, code, message):
    error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    return 400, {}, json.dumps({"error": error}, indent=2)


def _not_strict(node):
    for keyword in node.keys() & {"minLength", "maxLength", "maxItems", "uniqueItems", "allOf", "oneOf"}:
        yield f"'{keyword}' is not permitted."
    if "properties" in node and node.get("additionalProperties") is not False:
        yield "'additionalProperties' is required to be supplied and to be false."
    if set(node.get("required", ())) != set(node.get("properties", ())):
        yield "'required' is required to be supplied and to be an array including every key in properties."
    for child in [*node.get("properties", {}).values(), *([node["items"]] if "items" in node else [])]:
        yield from _not_strict(child)


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def caption_server(respond=echo_task):
    """`respond(request)` gives `(status, headers, body)`, or None to hang up. The server has `url` and `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = Request(self.path, dict(self.headers), body)
            server.requests.append(request)
            if (response := respond(request)) is None:
                return
            status, headers, text = response
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in ({"Content-Length": len(text.encode())} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
