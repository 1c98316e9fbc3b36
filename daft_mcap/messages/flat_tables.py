from daft_mcap.messages.wire.flatbuffer import FlatString, FlatTable, FlatVector  # noqa: F401
