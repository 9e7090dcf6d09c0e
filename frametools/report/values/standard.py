"""How to describe the standard library's types."""

from __future__ import annotations

from frametools.frames.values import Unreadable, Value
from frametools.frames.values.live import look_at
from frametools.report.values.builtins import listed
from frametools.report.values.line import CHARACTERS, ITEMS, RULES, Line, Rule, describes, name_of, opaque

_MOST_PATH_PARTS = 64
_SOCKET_FAMILIES = {1: "AF_UNIX", 2: "AF_INET", 10: "AF_INET6"}
_SOCKET_TYPES = {1: "SOCK_STREAM", 2: "SOCK_DGRAM"}


@describes("_thread.lock", "_thread.RLock")
def _spelled(line: Line, value: Value) -> str:
    return value.text()


@describes("decimal.Decimal", "numpy.datetime64")
def _spelled_inside_a_call(line: Line, value: Value) -> str:
    return f"{name_of(value)}({value.text()})"


def _require_no_c_subclass(value: Value) -> None:
    """A C subclass may keep its real value elsewhere. pandas' `NaT` is stored as a date in the year 1."""
    if any(each.is_extension() and not each.key.startswith("datetime.") for each in value.cls.mro[:-1]):
        raise Unreadable("the base's fields may mean nothing")


@describes("datetime.timedelta")
def _interval(line: Line, value: Value) -> str:
    _require_no_c_subclass(value)
    return value.text() if value.cls.is_fixed else f"{name_of(value)}({value.text().partition('(')[2]}"


@describes("datetime.date", "datetime.time")
def _moment(line: Line, value: Value) -> str:
    _require_no_c_subclass(value)
    return f"{name_of(value)}({value.text()}{zone_suffix(value)})"


def zone_suffix(moment: Value) -> str:
    """The name of the time zone in brackets, unless the zone is no more than an offset."""
    zone = moment.get("tzinfo")
    if zone is None or zone.cls.key == "datetime.timezone":
        return ""
    name = zone.stored("key") or zone.stored("zone")
    return f"[{name.plain(CHARACTERS) if name and name.cls.key == 'str' else name_of(zone)}]"


@describes("uuid.UUID")
def _uuid(line: Line, value: Value) -> str:
    digits = value.as_a(int, "int").to_bytes(16).hex()
    return f"{name_of(value)}('{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}')"


@describes("array.array")
def _array(line: Line, value: Value) -> str:
    items = line.join(value.items(ITEMS + 1), line.show, value.length())
    return f"{name_of(value)}({value.as_a(str, 'typecode')!r}, [{items}])"


@describes("functools.partial")
def _partial(line: Line, value: Value) -> str:
    return f"{line.call(value, value.at('func'))[:-1]}, ...)"


@describes("pathlib.PurePath")
def _path(line: Line, value: Value) -> str:
    import pathlib  # A program that has a path has imported this.

    parts = value.get("_raw_paths") or value.at("_parts")
    if parts.length() > _MOST_PATH_PARTS:
        raise Unreadable("the path is too long")
    kind = pathlib.PureWindowsPath if value.is_a("pathlib.PureWindowsPath") else pathlib.PurePosixPath
    return line.call(value, look_at(str(kind(*(part.as_a(str) for part in parts.items(_MOST_PATH_PARTS))))))


@describes("_io.FileIO", "_io._BufferedIOBase", "_io.TextIOWrapper")
def _file(line: Line, value: Value) -> str:
    buffer = value.inner("buffer") if value.is_a("_io.TextIOWrapper") else value
    raw = buffer.stored("raw") or buffer
    if raw.cls.base != "_io.FileIO":
        return opaque(line, value)
    state = "closed" if raw.as_a(bool, "closed") else "open"
    return f"<{state} file {line.join([raw.at('name')], line.show)}>"


@describes("_socket.socket")
def _socket(line: Line, value: Value) -> str:
    """Its addresses are known only to the kernel."""
    if (descriptor := value.internals()["fd"]) < 0:
        return f"<closed {name_of(value)}>"
    family, kind = value.as_a(int, "family"), value.as_a(int, "type")
    timeout = f", timeout={seconds.as_a(float)}" if (seconds := value.get("timeout")) else ""
    kinds = f"family={_SOCKET_FAMILIES.get(family, family)}, type={_SOCKET_TYPES.get(kind, kind)}"
    return f"{name_of(value)}(fd={descriptor}, {kinds}{timeout})"


@describes("subprocess.Popen")
def _subprocess(line: Line, value: Value) -> str:
    return line.call(value, pid=value.at("pid"), returncode=value.stored("returncode"), args=value.at("args"))


@describes("queue.Queue", "asyncio.Queue", "_queue.SimpleQueue")
def _queue(line: Line, value: Value) -> str:
    items = value if value.cls.base == "_queue.SimpleQueue" else value.get("queue") or value.at("_queue")
    limit = value.get("maxsize") or value.get("_maxsize")
    bound = f", maxsize={limit.as_a(int)}" if limit and limit.as_a(int) > 0 else ""
    return f"{name_of(value)}([{listed(line, items.items(ITEMS + 1), items.length())}]{bound})"


@describes("contextlib._GeneratorContextManagerBase")
def _generator_manager(line: Line, value: Value) -> str:
    return f"<context manager {value.as_a(str, 'gen', '__qualname__')[:CHARACTERS]}>"


@describes("threading.Thread")
def _thread(line: Line, value: Value) -> str:
    """A subclass's own fields are the ones worth seeing."""
    own = {name: each for name, each in value.fields(40) if not name.startswith("_")}
    return line.call(value, value.at("_name"), **own)


@describes("threading.Event", "asyncio.Event")
def _event(line: Line, value: Value) -> str:
    flag = value.get("_flag") or value.at("_value")
    return f"<{name_of(value)} {'set' if flag.as_a(bool) else 'not set'} at {value.address:#x}>"


@describes("threading.Semaphore", "asyncio.Semaphore")
def _semaphore(line: Line, value: Value) -> str:
    return f"{name_of(value)}(value={value.as_a(int, '_value')})"


@describes("asyncio.Lock")
def _asyncio_lock(line: Line, value: Value) -> str:
    state = "locked" if value.as_a(bool, "_locked") else "unlocked"
    return f"<{state} {name_of(value)} at {value.address:#x}>"


def _by_attribute(name: str) -> Rule:
    return lambda line, value: line.call(value, value.at(name))


RULES["threading.Condition"] = RULES["asyncio.Condition"] = _by_attribute("_lock")
RULES["re.Pattern"] = _by_attribute("pattern")
RULES["logging.Logger"] = _by_attribute("name")


@describes("_asyncio.Future", "asyncio.Future", "concurrent.Future")
def _future(line: Line, value: Value) -> str:
    name = f" {line.show(given)}" if (given := value.get("_name")) else ""
    children = value.get("_children")  # `asyncio.gather` makes a future that has these.
    waits = f" for {line.show(children)}" if children and children.cls.key == "list" else ""
    return f"<{name_of(value)}{name} {value.as_a(str, '_state').lower()}{waits}>"


@describes("urllib.Request")
def _request(line: Line, value: Value) -> str:
    return line.call(value, value.get("method"), value.at("_full_url"))


@describes("http.HTTPResponse")
def _response(line: Line, value: Value) -> str:
    return line.call(value, value.at("status"), value.get("url"))
