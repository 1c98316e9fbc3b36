"""A stand-in for the Hugging Face Hub's datasets, with a CDN on another port behind its redirects.

    with HubServer({"lab/arm": folder, "lab/arm@v2": other_folder}, token="hf_…") as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        dm.read("hf://datasets/lab/arm")

As on the Hub, small text files are kept by Git and served by the Hub itself, and the rest by the CDN. A link
that was asked for with a `Range` is good for that range alone.
"""

import hashlib
import json
import re
from pathlib import Path
from urllib.parse import quote

from tests.support.web_server import WebServer

_KEPT_BY_GIT = (".json", ".jsonl", ".yaml", ".md")


class _Cdn(WebServer):
    signature = "cdn-signature-1"
    """Change it to make every link that was handed out expire."""

    def __init__(self):
        super().__init__()
        self.files = {}

    def answer(self, request):
        if request.query.get("Signature") != self.signature:
            return 403, {}, b"expired"
        if "ByteRange" in request.query and request.query["ByteRange"] != request.headers.get("Range"):
            return 403, {}, b"Auth failed: invalid range"
        return self.answer_file(request, self.files[request.path.lstrip("/")])


class HubServer(WebServer):
    def __init__(self, datasets, *, token=None, **settings):
        super().__init__(**settings)
        self.datasets = {name if "@" in name else f"{name}@main": Path(folder) for name, folder in datasets.items()}
        self.token = token
        self.cdn = _Cdn()

    def __enter__(self):
        self.cdn.__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        self.cdn.__exit__()
        super().__exit__()

    def answer(self, request):
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return 401, {"X-Error-Code": "RepoNotFound"}, b"{}"
        for name, folder in self.datasets.items():
            repository, revision = map(re.escape, name.split("@"))
            route = rf"/(?:api/)?datasets/{repository}/(tree|resolve|resolve-cache)/{revision}(?:/(.*))?"
            if match := re.fullmatch(route, request.path):
                path = folder / (match[2] or "")
                if not (path.is_dir() if match[1] == "tree" else path.is_file()):
                    return 404, {"X-Error-Code": "EntryNotFound"}, b"{}"
                if match[1] == "resolve-cache":
                    return self.answer_file(request, path)
                return self._tree(request, folder, path) if match[1] == "tree" else self._resolve(request, path)
        return 404, {"X-Error-Code": "RepoNotFound"}, b"{}"

    def _resolve(self, request, path):
        digest = _digest(path)
        if path.suffix in _KEPT_BY_GIT:
            target = quote(request.path.replace("/resolve/", "/resolve-cache/"))
            return 307, {"Location": target, "X-Linked-ETag": f'"{digest[:40]}"'}, b""
        self.cdn.files[digest] = path
        target = f"{self.cdn.url}/{digest}?Signature={self.cdn.signature}"
        if "Range" in request.headers:
            target += f"&ByteRange={quote(request.headers['Range'])}"
        return 302, {"Location": target, "X-Linked-ETag": f'"{digest}"', "X-Linked-Size": path.stat().st_size}, b""

    def _tree(self, request, root, folder):
        recursive = request.query.get("recursive", "").lower() == "true"
        paths = sorted(folder.rglob("*") if recursive else folder.iterdir())
        start = int(request.query.get("cursor", 0))
        headers = {"Content-Type": "application/json"}
        if start + self.page < len(paths):
            following = f"{self.url}{quote(request.path)}?recursive={recursive}&cursor={start + self.page}"
            headers["Link"] = f'<{following}>; rel="next"'
        return 200, headers, json.dumps([_entry(root, path) for path in paths[start : start + self.page]]).encode()


def _digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _entry(root, path):
    entry = {"type": "directory", "path": path.relative_to(root).as_posix(), "oid": "0" * 40, "size": 0}
    if path.is_file():
        entry |= {"type": "file", "size": path.stat().st_size}
        if path.suffix in _KEPT_BY_GIT:
            entry["oid"] = _digest(path)[:40]
        else:
            entry["lfs"] = {"oid": _digest(path), "size": entry["size"], "pointerSize": 130}
    return entry
