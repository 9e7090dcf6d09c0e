"""Turns objects into plain data that compares exactly, without running any of a program's code."""

import array
import collections
import random
import re
import traceback
import types
import weakref

from tests.generated.objects import world

FILENAME = "<generated objects>"
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")


def picture(value, numbers):
    """`numbers` maps the ids of the mutable objects met so far, so that the picture shows aliasing."""
    name = type(value).__name__
    if value is None or isinstance(value, (int, float, complex, str, bytes)):
        return name, repr(value)  # not the value, which may be a sentinel
    if isinstance(value, (tuple, frozenset)):
        return name, [picture(item, numbers) for item in value]
    if id(value) in numbers:
        return "the same as", numbers[id(value)][0]
    numbers[id(value)] = len(numbers), value  # kept alive, so that its id isn't used again
    return name, picture(_contents(value), numbers)


def _contents(value):
    if isinstance(value, dict):
        return tuple(dict.items(value))
    if isinstance(value, (list, set, collections.deque)):
        return tuple(value)
    if isinstance(value, (bytearray, array.array)):
        return repr(value)
    if isinstance(value, random.Random):
        _, state, gauss = value.getstate()
        return hash(state), gauss
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, types.FunctionType):
        return value.__code__.co_name, value.__defaults__
    if isinstance(value, BaseException):
        return value.args
    if isinstance(value, weakref.ref):
        return value() is None
    if isinstance(value, world.Slotted):
        return getattr(value, "x", "unset"), getattr(value, "y", "unset")
    if hasattr(type(value), "cache_info"):
        return tuple(value.cache_info())
    if type(value).__dictoffset__ and not isinstance(value, types.ModuleType):
        return tuple(object.__getattribute__(value, "__dict__").items())
    return None


def picture_of_error(error):
    return {
        "type": type(error).__name__,
        "message": _ADDRESS.sub("0x", repr(str(error))),
        "context": type(error.__context__).__name__,
        "cause": (type(error.__cause__).__name__, error.__suppress_context__),
        "traceback": [
            (frame.f_code.co_name, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename in (FILENAME, world.__file__)
        ],
    }


def first_difference(expected, actual, path=""):
    """Where two pictures first differ and how, or None."""
    if expected == actual:
        return None
    if type(expected) is type(actual) is dict and expected.keys() == actual.keys():
        key = next(key for key in expected if expected[key] != actual[key])
        return first_difference(expected[key], actual[key], f"{path}/{key}")
    if type(expected) is type(actual) is list:
        for index, (one, other) in enumerate(zip(expected, actual)):
            if one != other:
                return first_difference(one, other, f"{path}/{index}")
        shorter = min(len(expected), len(actual))
        path, expected, actual = f"{path}/{shorter}:", expected[shorter:], actual[shorter:]
    elif type(expected) is type(actual) is tuple and expected[0] == actual[0]:
        return first_difference(expected[1], actual[1], path)
    return f"{path}: expected {expected!r:.300}, got {actual!r:.300}"
