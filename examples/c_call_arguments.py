"""Find the arguments that a function gives to C code. A profile hook sees such calls, but not those."""

import struct
import zlib

import frametools


def frame_message(kind, payload):
    packed = zlib.compress(payload, level=9)
    return struct.pack(">BH", kind, len(payload)) + packed


with frametools.watch_calls(frame_message) as calls:
    frame_message(7, b"ping")
    try:
        frame_message(300, b"pong")
    except struct.error:
        print("the last of these calls failed:")

for call in calls:
    arguments = [*map(repr, call.args), *(f"{name}={value!r}" for name, value in call.kwargs.items())]
    print(f"line {call.location.lineno}: {call.callee.__name__}({', '.join(arguments)})")
