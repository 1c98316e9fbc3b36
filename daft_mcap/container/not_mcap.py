"""Says what a file is when it is not MCAP."""

from __future__ import annotations

from daft_mcap.container.records import MAGIC

_REWRITTEN = (
    "its line endings were rewritten, probably by Git, which destroys an MCAP file. "
    "Get the original again, and put `*.mcap binary` in .gitattributes."
)
SQLITE = "it is a rosbag2 SQLite bag (.db3), not MCAP. Convert it with `ros2 bag convert` or `mcap convert`."
_KNOWN = (
    (b"version https://git-lfs", "it is a Git LFS pointer, not the recording. Run `git lfs pull` to fetch it."),
    (b"#ROSBAG", "it is a ROS 1 bag, not MCAP. Convert it with `mcap convert in.bag out.mcap`."),
    (b"SQLite format 3", SQLITE),
    (b"\x89MCAP0\n", _REWRITTEN),
    (b"\x89MCAP0\r\r\n", _REWRITTEN),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd. Name it *.mcap.zstd, or unpack it with `zstd -d`."),
    (b"\x1f\x8b", "it is compressed with gzip. Unpack it with `gunzip` to get the MCAP file."),
    (b"PK\x03\x04", "it is a zip archive. Unpack it to get the MCAP files."),
)


def describe_not_mcap(head: bytes) -> str:
    if not head:
        return "it is empty (zero bytes), not an MCAP recording. Copy or record it again."
    if MAGIC.startswith(head):
        return f"it is an MCAP file cut short after {len(head)} bytes. Copy or record it again."
    for start, description in _KNOWN:
        if head.startswith(start):
            return description
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "it is an HTML or XML page, not MCAP: probably a failed download. Download the recording again."
    return f"it is not an MCAP file: it begins with {head[:8]!r}, not {MAGIC!r}. Check the path, or convert it to MCAP."
