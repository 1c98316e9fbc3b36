from daft_mcap.messages.schemas.definitions import Definition, Repeated, Scalar, Struct, Text  # noqa: F401
