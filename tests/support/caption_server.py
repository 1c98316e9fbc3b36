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
