"""A dataset on the Hugging Face Hub as a store."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import unquote

from daft_mcap.storage.base import LocationError
from daft_mcap.storage.options import HubOptions, RetryPolicy
from daft_mcap.storage.remote import FileVersion, Listing, Store, join
from daft_mcap.storage.retries import RequestFailure, with_retries

_URL = re.compile(r"datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.*))?", re.S)


@dataclass(frozen=True)
class HubDataset(Store):
    repository: str
    revision: str | None
    """As it is written in the URL."""
    options: HubOptions
    retry_policy: RetryPolicy

    @classmethod
    def parse(cls, rest: str, options: HubOptions, retry_policy: RetryPolicy) -> tuple[HubDataset, str]:
        """`rest` is what follows `hf://`."""
        match = _URL.fullmatch(rest)
        if match is None:
            raise LocationError("A Hub URL must have the form hf://datasets/OWNER/NAME[@REVISION]/PATH.")
        return cls(match[1], match[2], options, retry_policy), match[3] or ""

    def path(self, key: str) -> str:
        return join(f"hf://datasets/{self.repository}{f'@{self.revision}' if self.revision else ''}", key)

    def server(self) -> str:
        from daft_mcap.storage import web

        return web.hub_endpoint() or ""

    def fetch(self, key: str, span: slice, known: FileVersion | None = None) -> tuple[bytes, FileVersion]:
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers

        from daft_mcap.storage import web

        try:
            url = hf_hub_url(self.repository, key, repo_type="dataset", revision=self._ref, endpoint=web.hub_endpoint())
        except ValueError as error:
            raise LocationError(f"{error}", path=self.path(key)) from None
        headers = build_hf_headers(token=self._token, library_name="daft-mcap")
        return web.fetch(web.Resource(self.path(key), url, headers, self.retry_policy), span, known)

    def list(self, folder: str, *, deep: bool) -> Listing:
        return with_retries(self.path(folder), self.retry_policy, lambda: self._list_once(folder, deep))

    def _list_once(self, folder: str, deep: bool) -> Listing:
        from huggingface_hub import HfApi, RepoFile, errors

        from daft_mcap.storage import web

        api = HfApi(endpoint=web.hub_endpoint(), token=self._token, library_name="daft-mcap")
        listing = Listing({}, [])
        try:
            for entry in api.list_repo_tree(
                self.repository, folder or None, recursive=deep, revision=self._ref, repo_type="dataset"
            ):
                if isinstance(entry, RepoFile):
                    tag = entry.lfs.sha256 if entry.lfs else entry.blob_id
                    listing.files[entry.path] = FileVersion(entry.size, tag)
                elif not deep:
                    listing.folders.append(entry.path)
        except errors.EntryNotFoundError:
            pass
        except errors.HfHubHTTPError as error:
            status, code = error.response.status_code, error.response.headers.get("X-Error-Code", "")
            raise RequestFailure(f"HTTP {status} {code}".strip(), status) from None
        except errors.HFValidationError as error:
            raise LocationError(f"{error}", path=self.path(folder)) from None
        except errors.OfflineModeIsEnabled:
            raise RequestFailure("HF_HUB_OFFLINE is set", final=True) from None
        except Exception as error:  # The Hub's client changes its HTTP library, and so these types, between releases.
            raise RequestFailure(type(error).__name__) from None
        return listing

    @property
    def _ref(self) -> str | None:
        return self.revision and unquote(self.revision)

    @property
    def _token(self) -> str | bool | None:
        return False if self.options.anonymous else self.options.token
