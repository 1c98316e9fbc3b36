"""Gets answers from an OpenAI-compatible server."""

from __future__ import annotations

import base64
import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import urllib3
from PIL import Image

from daft_mcap.annotate.captioning.backend import Failure, Message, chat, cut_short
from daft_mcap.annotate.captioning.dialect import ChatDialect
from daft_mcap.errors import McapError
from daft_mcap.runtime import cache, map_on_threads, per_process
from daft_mcap.storage.web import unlogged

_BATCH_REQUESTS = 16
_KEPT_CONNECTIONS = 1024
_TRANSIENT = frozenset({408, 429, 500, 502, 503, 504})
_OPENAI_HOST = re.compile(r"([a-z]+\.)?api\.openai\.com(:443)?", re.I)


class _RequestError(Exception):
    """No completion came back. The fault may be the message's or the server's."""


class _LenientRetry(urllib3.Retry):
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

    base_url: str = field(repr=False)
    """Some gateways take their key in the query."""
    model: str
    api_key_env: str | None
    timeout_s: float
    max_retries: int

    def __post_init__(self) -> None:
        url = urlsplit(self.base_url)
        if url.username or url.password:
            raise ValueError("base_url must not hold a password. Put the key in a variable, named as api_key_env.")
        if self.api_key_env and not self.api_key_env.isidentifier():
            raise ValueError("api_key_env must be the name of an environment variable, and not the key itself.")
        if url.scheme not in ("http", "https") or not url.hostname:
            shown = self.base_url.partition("?")[0]
            raise ValueError(f"base_url must be a URL such as 'http://localhost:8000/v1', not {shown!r}.")

    def answer(self, messages: Sequence[Message], schema: str, max_tokens: int) -> list[str | Failure]:
        return map_on_threads(lambda message: self._answer_one(message, schema, max_tokens), messages, _BATCH_REQUESTS)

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
        request = {"model": self.model, "messages": chat(message, _as_jpeg)}
        # Kept by the process, since each of Ray's tasks gets a new copy of the back end.
        dialect, tried = cache("caption_state").get((self, schema), ChatDialect()), set()
        while True:
            tried.add(dialect)
            response = self._post(request | dialect.settings(schema, max_tokens))
            said = self._redact(" ".join(response.data.decode(errors="replace").split()))
            if response.status in (400, 422) and (dialect := dialect.after_refusal(said)) not in tried:
                continue
            answer = _Completion.of(response, said[:300])
            if answer.cut_short and answer.reasoned and (dialect := dialect.after_long_reasoning()) not in tried:
                continue
            break
        if len(tried) > 1:
            cache("caption_state").put((self, schema), dialect)
        if answer.cut_short:
            return cut_short(max_tokens)
        if not isinstance(answer.text, str):
            return Failure(f"The model gave no text: {said[:300]!r}.")
        return self._redact(answer.text)

    def _post(self, body: dict[str, Any]) -> urllib3.BaseHTTPResponse:
        url = urlsplit(self.base_url)
        path = f"{url.path.rstrip('/').removesuffix('/chat/completions') or '/v1'}/chat/completions"
        retries = _LenientRetry(
            total=self.max_retries,
            allowed_methods=None,
            status_forcelist=_TRANSIENT,
            raise_on_status=False,
            backoff_factor=0.5,
            backoff_jitter=0.25,
            retry_after_max=600,
        )
        try:
            with unlogged():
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

    @property
    def key_variable(self) -> str | None:
        """OpenAI's key is for OpenAI alone: any other server gets a key only where the caller names its variable."""
        url = urlsplit(self.base_url)
        at_openai = url.scheme == "https" and _OPENAI_HOST.fullmatch(url.netloc)
        return self.api_key_env or ("OPENAI_API_KEY" if at_openai else None)

    def _key(self) -> str:
        key = os.environ.get(self.key_variable, "").strip() if self.key_variable else ""
        if not (key.isascii() and key.isprintable()):
            raise McapError(f"{self.key_variable} holds characters that an API key cannot have. Set it again.")
        return key

    def _redact(self, text: str) -> str:
        for secret in (self._key(), urlsplit(self.base_url).query):
            # A short key is a placeholder such as "EMPTY" or "-", which may well be part of a caption.
            text = text.replace(secret, "[key]") if len(secret) >= 8 else text
        return text

    def _down(self, what: str) -> McapError:
        holder = self.key_variable or "a variable that you name as api_key_env"
        return McapError(
            f"The caption server at {self.base_url.partition('?')[0]} {what} Check that it is running, that it serves "
            f"{self.model!r} with images and JSON schemas, and that {holder} holds its key, if it needs one."
        )


class _Completion(NamedTuple):
    text: object
    cut_short: bool
    reasoned: bool

    @classmethod
    def of(cls, response: urllib3.BaseHTTPResponse, said: str) -> _Completion:
        if response.status != 200:
            raise _RequestError(f"answered HTTP {response.status}: {said!r}.")
        try:
            body = response.json()
            choice = body["choices"][0]
            message, spent = choice["message"], (body.get("usage") or {}).get("completion_tokens_details") or {}
            reasoned = message.get("reasoning") or message.get("reasoning_content") or spent.get("reasoning_tokens")
            return cls(message.get("content"), choice.get("finish_reason") == "length", bool(reasoned))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _RequestError(f"answered with something that is not a chat completion: {said!r}.") from None


@per_process
def _connections() -> urllib3.PoolManager:
    return urllib3.PoolManager(maxsize=_KEPT_CONNECTIONS)


def _as_jpeg(picture: Image.Image) -> dict[str, Any]:
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=90)
    url = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
