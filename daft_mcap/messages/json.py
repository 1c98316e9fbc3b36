from daft_mcap.messages.encodings.json import JsonCodec  # noqa: F401
