"""A web server as a store."""

from __future__ import annotations

import re
from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from daft_mcap.storage.options import HttpOptions
from daft_mcap.storage.remote import Stamp, Store

_NAMING_PARAMETER = re.compile(r"(id|file|filename|name|path|ref|version_?id|generation|snapshot|alt|raw)=", re.I)
"""Parameters that choose a file. Any other may be a secret, since servers have countless names for theirs."""


@dataclass(frozen=True)
class Site(Store):
    """Keys are unquoted paths, except that `typed`, the user's own, is sent exactly as it was given and signed."""

    origin: str
    typed: str
    query: str = field(repr=False)
    login: str = field(repr=False)
    options: HttpOptions

    @classmethod
    def parse(cls, url: str, options: HttpOptions) -> tuple[Site, str]:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        key = parts.path.removeprefix("/")
        return cls(f"{parts.scheme}://{host}", key, parts.query, login, options), key

    def path(self, key: str) -> str:
        return self._url(key, "&".join(filter(_NAMING_PARAMETER.match, self.query.split("&"))))

    def fetch(self, key: str, span: slice, known: Stamp | None = None) -> tuple[bytes, Stamp]:
        from daft_mcap.storage import web

        headers = {}
        if self.login:
            headers["Authorization"] = f"Basic {b64encode(unquote(self.login).encode()).decode()}"
        elif self.options.token and not re.search(r"(^|&|-)sig(nature)?=", self.query, re.I):
            headers["Authorization"] = f"Bearer {self.options.token}"  # Buckets refuse two proofs at once.
        resource = web.Resource(self.path(key), self._url(key, self.query), headers, self.options.patience)
        return web.fetch(resource, span, known)

    def _url(self, key: str, query: str) -> str:
        typed = self.typed if key.startswith(self.typed) else self.typed.rstrip("/")
        return f"{self.origin}/{typed}{quote(key.removeprefix(typed))}{'?' if query else ''}{query}"
