"""Gets answers from an OpenAI-compatible server."""

from __future__ import annotations

import base64
import io
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import urllib3
from PIL import Image

from daft_mcap.annotate.captioning.backend import Failure, Message, cut_short
from daft_mcap.errors import McapError

_BATCH_REQUESTS = 16
_KEPT_CONNECTIONS = 1024
_TRANSIENT = frozenset({408, 429, 500, 502, 503, 504})


class _RequestError(Exception):
    """No completion came back. The fault may be the message's or the server's."""


class _Retry(urllib3.Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        # Servers also send fractions and nonsense, on which urllib3 would give up instead of backing off.
        whole, _, fraction = retry_after.strip().partition(".")
        try:
            return super().parse_retry_after(whole) + bool(fraction.strip("0"))
        except urllib3.exceptions.InvalidHeader:
            return 0


@dataclass(frozen=True)
class ServerBackend:
    """Holds the name of the key's variable and never the key, so that no plan, pickle or log can contain it."""

    base_url: str
    model: str
    api_key_env: str
    timeout_s: float
    max_retries: int

    def __post_init__(self) -> None:
        url = urlsplit(self.base_url)
        if url.username or url.password:
            raise ValueError(f"base_url must not hold a password. Put the key in the variable {self.api_key_env}.")
        if url.scheme not in ("http", "https") or not url.hostname:
            shown = self.base_url.partition("?")[0]
            raise ValueError(f"base_url must be a URL such as 'http://localhost:8000/v1', not {shown!r}.")

    def answer(self, messages: Sequence[Message], schema: str, max_tokens: int) -> list[str | Failure]:
        with ThreadPoolExecutor(_BATCH_REQUESTS) as pool:
            return list(pool.map(lambda message: self._answer_one(message, schema, max_tokens), messages))

    def _answer_one(self, message: Message, schema: str, max_tokens: int) -> str | Failure:
        try:
            return self._complete(message, schema, max_tokens)
        except _RequestError as error:
            failure = Failure(f"The server {error}")
        # Only a server that can answer a harmless request of the same form is allowed to blame the clip.
        blanks = [Image.new("RGB", (64, 64), "grey") for part in message if not isinstance(part, str)]
        try:
            self._complete([*blanks, "Answer in JSON."], schema, min(max_tokens, 16))
        except _RequestError as error:
            raise self._down(f"{error} A request with blank pictures failed too.") from None
        return failure

    def _complete(self, message: Message, schema: str, max_tokens: int) -> str | Failure:
        answer_format = {"name": "caption", "strict": True, "schema": json.loads(schema)}
        response = self._post(
            {
                "model": self.model,
                "messages": [{"role": "user", "content": [_content(part) for part in message]}],
                "response_format": {"type": "json_schema", "json_schema": answer_format},
                "temperature": 0,
                "max_tokens": max_tokens,
            }
        )
        said = self._redact(" ".join(response.data.decode(errors="replace").split()))[:300]
        if response.status != 200:
            raise _RequestError(f"answered HTTP {response.status}: {said!r}.")
        try:
            choice = response.json()["choices"][0]
            text, finish = choice["message"].get("content"), choice.get("finish_reason")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _RequestError(f"answered with something that is not a chat completion: {said!r}.") from None
        if finish == "length":
            return cut_short(max_tokens)
        return self._redact(text) if isinstance(text, str) else Failure(f"The model gave no text: {said!r}.")

    def _post(self, body: dict[str, Any]) -> urllib3.BaseHTTPResponse:
        url = urlsplit(self.base_url)
        path = f"{url.path.rstrip('/').removesuffix('/chat/completions') or '/v1'}/chat/completions"
        retries = _Retry(
            total=self.max_retries,
            allowed_methods=None,
            status_forcelist=_TRANSIENT,
            raise_on_status=False,
            backoff_factor=0.5,
            backoff_jitter=0.25,
            retry_after_max=600,
        )
        try:
            return _connections().request(
                "POST",
                url._replace(path=path).geturl(),
                json=body,
                headers={"Authorization": f"Bearer {key}"} if (key := self._key()) else {},
                timeout=urllib3.Timeout(connect=min(self.timeout_s, 10), read=self.timeout_s),
                retries=retries,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
        if isinstance(cause, urllib3.exceptions.ConnectTimeoutError | urllib3.exceptions.SSLError):
            raise self._down(f"cannot be reached ({cause.__cause__ or cause}).")
        if isinstance(cause, urllib3.exceptions.ReadTimeoutError):
            raise _RequestError(f"did not answer within timeout_s ({self.timeout_s:g} s).")
        raise _RequestError(f"broke off its answer ({self._redact(str(cause))}).")

    def _key(self) -> str:
        key = os.environ.get(self.api_key_env, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise McapError(f"{self.api_key_env} holds characters that an API key cannot have. Set it again.")
        return key

    def _redact(self, text: str) -> str:
        # A short key is a placeholder such as "EMPTY" or "-", which may well be part of a caption.
        key = self._key()
        return text.replace(key, "[key]") if len(key) >= 8 else text

    def _down(self, what: str) -> McapError:
        return McapError(
            f"The caption server at {self.base_url.partition('?')[0]} {what} Check that it is running, that it serves "
            f"{self.model!r} with images and JSON schemas, and that {self.api_key_env} holds its key, if it needs one."
        )


@lru_cache(maxsize=1)
def _connections() -> urllib3.PoolManager:
    return urllib3.PoolManager(maxsize=_KEPT_CONNECTIONS)


def _content(part: str | Image.Image) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    jpeg = io.BytesIO()
    part.save(jpeg, "JPEG", quality=90)
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"},
    }
