"""Topics of common ROS 2 messages, serialised by rosbags, for `recordings.write`."""

import json
from functools import cache

import numpy as np
from rosbags.typesys import Stores, get_typestore

from tests.support.recordings import SECOND, Topic

MS = SECOND // 1000


@cache
def _store():
    return get_typestore(Stores.ROS2_HUMBLE)


@cache
def _definition(kind):
    return _store().generate_msgdef(kind, ros_version=2)[0].encode()


def ros(kind, *values, **named):
    """`kind` is "package/Type"."""
    return _store().types[kind.replace("/", "/msg/")](*values, **named)


def header(stamp, frame=""):
    return ros("std_msgs/Header", ros("builtin_interfaces/Time", *divmod(stamp, SECOND)), frame)


def ros_topic(name, timed):
    """From `(log time, message)` pairs, of which there is at least one."""
    kind = timed[0][1].__msgtype__
    messages = [(time, bytes(_store().serialize_cdr(message, kind))) for time, message in timed]
    return Topic(name, messages, kind, "cdr", _definition(kind), "ros2msg")


def joint_state(stamp, names, position, velocity=()):
    arrays = (np.array(values, np.float64) for values in (position, velocity, ()))
    return ros("sensor_msgs/JointState", header(stamp), list(names), *arrays)


def joints(name, timed):
    """From `(log time, {joint: position})` pairs, each with a header stamp after it where that differs."""
    return ros_topic(
        name, [(time, joint_state(stamp[0] if stamp else time, at, list(at.values()))) for time, at, *stamp in timed]
    )


def trajectory(stamp, names, points):
    """`points` are `(milliseconds from the start, positions)`."""
    empty = [np.zeros(0)] * 3
    made = [
        ros(
            "trajectory_msgs/JointTrajectoryPoint",
            np.array(positions, np.float64),
            *empty,
            ros("builtin_interfaces/Duration", *divmod(after * MS, SECOND)),
        )
        for after, positions in points
    ]
    return ros("trajectory_msgs/JointTrajectory", header(stamp), list(names), made)


def texts(name, timed):
    return ros_topic(name, [(time, ros("std_msgs/String", text)) for time, text in timed])


def transforms(name, timed):
    """From `(log time, links)` pairs. A link is a parent, a child, seven numbers and optionally a stamp."""

    def link(time, parent, child, pose, stamp=None):
        parts = ros("geometry_msgs/Vector3", *pose[:3]), ros("geometry_msgs/Quaternion", *pose[3:])
        head = header(time if stamp is None else stamp, parent)
        return ros("geometry_msgs/TransformStamped", head, child, ros("geometry_msgs/Transform", *parts))

    return ros_topic(
        name, [(time, ros("tf2_msgs/TFMessage", [link(time, *one) for one in links])) for time, links in timed]
    )


def camera_info(stamp, size, matrix, binning=0, region=(0, 0, 0, 0)):
    """`size` is (height, width), and `region` is (x, y, height, width)."""
    arrays = np.zeros(5), np.array(matrix, np.float64).ravel(), np.eye(3).ravel(), np.zeros(12)
    roi = ros("sensor_msgs/RegionOfInterest", *region, False)
    return ros("sensor_msgs/CameraInfo", header(stamp), *size, "plumb_bob", *arrays, binning, binning, roi)


def json_topic(name, timed):
    return Topic(name, [(time, json.dumps(value).encode()) for time, value in timed], None, "json")
