"""Waits for a connection from a pool, from inside and from outside."""

import sys

import pytest

from tests.report.findings.scenes import Seen, each_report
from tests.targets import is_asleep, report_on, running, script, until

pytestmark = [pytest.mark.slow, pytest.mark.portable]
for _name in "sqlalchemy", "requests", "httpx", "greenlet":
    pytest.importorskip(_name)

COMMON = r"""
import asyncio, functools, http.server, httpx, requests, sqlalchemy, sqlalchemy.orm, sqlite3, urllib3
from sqlalchemy.util import greenlet_spawn
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if self.path != "/slow":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n")
        arrived.release()
        time.sleep(600)
arrived = threading.Semaphore(0)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
url = f"http://127.0.0.1:{server.server_port}/"
start(server.serve_forever, 600)
def engine(size=2, timeout=None):
    options = dict(pool_size=1, max_overflow=size - 1, pool_timeout=timeout)
    return sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.QueuePool, **options)
def nested(engine, both):
    with engine.connect():
        both.wait()
        engine.connect()
def client(kind):
    return kind(limits=httpx.Limits(max_connections=1), timeout=None, trust_env=False, verify=False)
def nest(name, timeout):
    shared = engine(2, timeout), threading.Barrier(2)
    for n in 1, 2: start(nested, *shared, name=f"{name}-{n}")
"""
CYCLES = """
nest("untimed", None)
def streamed(get):
    response = get(url)
    get(url)
session = requests.Session()
session.trust_env = False
session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=1, pool_block=True))
start(streamed, lambda url: session.get(url, stream=True), name="requests")
def in_stream(client):
    with client.stream("GET", url):
        client.get(url)
start(in_stream, client(httpx.Client), name="httpx")
for _ in range(2): arrived.acquire()
async def in_async_stream(client):
    async with client.stream("GET", url):
        await client.get(url)
async def nested_async(pool):
    first = await greenlet_spawn(pool.connect)
    await greenlet_spawn(pool.connect)
async def main():
    options = dict(pool_size=1, max_overflow=0, timeout=None)
    pool = sqlalchemy.AsyncAdaptedQueuePool(lambda: sqlite3.connect(":memory:"), **options)
    one = asyncio.create_task(in_async_stream(client(httpx.AsyncClient)), name="async-httpx")
    await asyncio.gather(one, asyncio.create_task(nested_async(pool), name="async-engine"))
start(asyncio.run, main(), name="loop")
arrived.acquire()
ready()
"""
OTHERS = """
nest("timed", 600)
def in_session(engine, taken):
    session = sqlalchemy.orm.Session(engine)
    session.execute(sqlalchemy.text("select 1"))
    taken.wait(), time.sleep(600)
def connect(engine, taken):
    taken.wait(), engine.connect()
shared = engine(1), threading.Barrier(2)
start(in_session, *shared, name="session"), start(connect, *shared, name="behind-session")
def in_local(scoped, taken):
    scoped.execute(sqlalchemy.text("select 1"))
    taken.wait(), time.sleep(600)
shared = engine(1), threading.Barrier(2)
start(in_local, sqlalchemy.orm.scoped_session(sqlalchemy.orm.sessionmaker(shared[0])), shared[1])
start(connect, *shared, name="behind-local")
odd = engine(1)
kept = odd.connect()
start(odd.connect, name="odd")
while not odd.pool._pool.not_empty._waiters: time.sleep(0.001)
del odd.pool._max_overflow
def fetch(get): get(url + "slow")
manager = urllib3.PoolManager(maxsize=1, block=True)
for name, get in ("urllib3", functools.partial(manager.request, "GET")), ("sync", client(httpx.Client).get):
    start(fetch, get, name=f"{name}-busy"), arrived.acquire(), start(fetch, get, name=f"{name}-behind")
ready()
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return Seen(tmp_path_factory.mktemp("pools"), COMMON + OTHERS)


@pytest.fixture(scope="module")
def cycles(tmp_path_factory):
    return Seen(tmp_path_factory.mktemp("pools"), COMMON + CYCLES)


@pytest.mark.parametrize(
    ("waiter", "package", "size", "holders"),
    [
        ("untimed-1", "sqlalchemy", 2, "untimed-1, untimed-2"),
        ("behind-session", "sqlalchemy", 1, "session"),
        ("async-engine", "sqlalchemy", 1, "async-engine"),
        ("requests", "urllib3", 1, "requests"),
        ("urllib3-behind", "urllib3", 1, "urllib3-busy"),
        ("httpx", "httpcore", 1, "httpx"),
        ("sync-behind", "httpcore", 1, "sync-busy"),
        ("async-httpx", "httpcore", 1, "async-httpx"),
    ],
)
def test_a_wait_says_who_has_each_connection(seen, cycles, waiter, package, size, holders):
    expected = f"a connection from {package}'s pool of {size} (held by {holders} at program.py)"
    assert (seen.waits | cycles.waits)[waiter] == expected


def test_a_connection_in_a_thread_local_is_not_taken_for_a_leak(seen):
    assert seen.waits["behind-local"].endswith("pool of 1 (leaked, or kept where no stack shows it)")


def test_a_pool_that_is_not_understood_gets_the_general_words(seen):
    assert seen.waits["odd"].startswith("a notification")


def test_an_untimed_cycle_is_a_deadlock(cycles):
    alone = [["async-engine"], ["async-httpx"], ["httpx"], ["requests"]]
    assert cycles.found("deadlock") == [*alone, ["untimed-1", "untimed-2"]]
    assert not cycles.found("blocked")


def test_a_timed_cycle_is_trouble_and_a_slow_holder_is_not(seen):
    assert seen.found("blocked") == [["timed-1", "timed-2"]]
    assert {name for _, names in seen.findings for name in names} <= {"timed-1", "timed-2"}


def test_a_timed_cycle_is_a_finding(seen):
    assert "Blocked: 2 threads wait for a connection from sqlalchemy's pool of 2" in seen.text


LEAKED = r"""
import socket, urllib3
server = socket.create_server(("127.0.0.1", 0))
pool, kept = urllib3.HTTPConnectionPool(*server.getsockname(), maxsize=2, block=True), []
def fetch(keeps):
    response = pool.request("GET", "/", preload_content=False)
    if keeps: kept.append(response)
def serve(keeps):
    fetcher, link = start(fetch, keeps), server.accept()[0]
    link.recv(4096), link.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"), fetcher.join()
serve(True), serve(False)
late = start(fetch, True, name="late")
"""


def test_a_leak_is_a_finding_once_nobody_is_left_to_run(tmp_path):
    """Until then the main thread may have the connections in a thread-local, and give them back."""
    seen = Seen(tmp_path, LEAKED + "ready()")
    assert (
        seen.waits["late"].endswith("pool of 2 (leaked, or kept where no stack shows it)")
        and not seen.findings
    )
    with running(sys.executable, script(tmp_path, LEAKED + "print(flush=True); late.join()")) as process:
        until(lambda: is_asleep(process.pid))
        (finding,) = report_on(process.pid)["findings"]
    assert finding["kind"] == "abandoned" and "pool of 2 (held by no running stack)" in finding["message"]
    assert "Close each streamed response" in finding["message"]


BUSY = """
import sqlalchemy, sqlite3
pool = sqlalchemy.QueuePool(lambda: sqlite3.connect(":memory:", check_same_thread=False), 2, 0, timeout=None)
def work():
    while True:
        connection = pool.connect()
        time.sleep(0.002)
        connection.close()
        time.sleep(0.001)
for _ in range(6): start(work)
ready(settle=False)
"""


def test_a_busy_pool_has_no_findings(tmp_path):
    assert [report["findings"] for report in each_report(tmp_path, BUSY)] == [[], []]
