from daft_mcap.messages.schemas.json_schema import Shape  # noqa: F401
