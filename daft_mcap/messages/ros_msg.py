from daft_mcap.messages.schemas.ros_msg import parse_msg  # noqa: F401
