"""A folder of very many files as an S3 bucket, whose listing is made once."""

import os
from bisect import bisect_right
from xml.sax.saxutils import escape

from tests.support.web_server import WebServer, _s3_item


class ListedBucket(WebServer):
    """It lists the whole bucket only, whatever prefix or delimiter is asked for."""

    def __init__(self, folder, **settings):
        super().__init__(folder.parent, **settings)
        paths = sorted(os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
        self._keys = [path[len(str(folder)) + 1 :] for path in paths]
        self._items = [_s3_item(escape(key), os.stat(path)) for key, path in zip(self._keys, paths, strict=True)]

    def _listing(self, request):
        after = request.query.get("continuation-token") or request.query.get("start-after") or ""
        first = bisect_right(self._keys, after)
        stop = first + self.page
        more = ""
        if stop < len(self._keys):
            more = f"<NextContinuationToken>{escape(self._keys[stop - 1])}</NextContinuationToken>"
        return 200, {}, f"<ListBucketResult>{''.join(self._items[first:stop])}{more}</ListBucketResult>".encode()
