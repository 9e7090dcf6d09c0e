"""The request that a server's stack is serving."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.processes import environment
from tests.report.findings.scenes import Seen, by_name
from tests.targets import report_on, until

BY_HAND = """
import asyncio, queue, socket, wsgiref.simple_server
def app(environ, start_response=None):
    time.sleep(600)
def request(name, path, **more):
    start(app, {"REQUEST_METHOD": "GET", "PATH_INFO": path, "QUERY_STRING": "id=1", **more}, name=name)
request("mounted", "/caf\\xc3\\xa9", SCRIPT_NAME="/shop")
request("long", "/" + "a" * 5000), request("control", "/\\x1b[2J"), request("odd", 7, REQUEST_METHOD=None)
request("secret", "/bot12345678:" + "Zq3" * 12 + "/send")
def worker():
    for environ in iter(jobs.get, None): pass
jobs = queue.Queue()
jobs.put({"REQUEST_METHOD": "GET", "PATH_INFO": "/done"})
start(worker, name="idle")
async def asgi(scope):
    await asyncio.sleep(600)
async def main():
    scopes = {"type": "websocket", "path": "/feed"}, {"type": "lifespan"}
    await asyncio.gather(*(asyncio.create_task(asgi(each), name=each["type"]) for each in scopes))
start(asyncio.run, main())
def streaming(any_name, start_response):
    start_response("200 OK", [])
    return map(time.sleep, [600])
server = wsgiref.simple_server.make_server("127.0.0.1", 0, streaming)
link = socket.create_connection(server.server_address)
link.sendall(b"PUT /streamed?id=1 HTTP/1.0\\r\\n\\r\\n")
start(server.handle_request, name="wsgiref")
ready()
"""


def test_a_request_is_named_safely_and_only_while_it_is_served(tmp_path):
    requests = by_name(Seen(tmp_path, BY_HAND).report, "request")
    assert len(requests.pop("long")) < 130 and requests.pop("control").isprintable()
    assert requests == {
        "mounted": "GET /shop/café",
        "secret": "GET /bot<masked>/send",
        "websocket": "WebSocket /feed",
        "wsgiref": "PUT /streamed",
    }


APP = """
import asyncio, os, time
def wsgi(request, start_response):
    if request["PATH_INFO"] == "/orders": time.sleep(600)
    start_response("200 OK", [("Content-Length", "10")])
    return [b"%10d" % os.getpid()]
async def asgi(request, receive, send):
    if request["path"] == "/orders": await asyncio.sleep(600)
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"10")]})
    await send({"type": "http.response.body", "body": b"%10d" % os.getpid()})
"""
GUNICORN = "gunicorn app:wsgi --bind fd://{} --worker-class "
SERVERS = [
    *(GUNICORN + each for each in ("sync", "gthread", "gevent")),
    "uvicorn app:asgi --fd {} --lifespan off",
]


@contextlib.contextmanager
def serving(folder, command):
    """Gives the address. The server has a home of its own, for any file that it makes."""
    (folder / "app.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = [sys.executable, "-m", *command.format(listener.fileno()).split()]
        options = {"cwd": folder, "env": environment(HOME=str(folder), XDG_RUNTIME_DIR=str(folder))}
        with subprocess.Popen(words, pass_fds=[listener.fileno()], process_group=0, **options) as server:
            try:
                yield listener.getsockname()
            finally:
                os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.portable
@pytest.mark.parametrize("command", SERVERS)
def test_a_real_server(tmp_path, command):
    pytest.importorskip(command.split()[0])

    def requests():
        return [*by_name(report_on(pid), "request").values()]

    with serving(tmp_path, command) as address:
        with contextlib.closing(http.client.HTTPConnection(*address, timeout=60)) as finished:
            finished.request("GET", "/pid")
            pid = int(finished.getresponse().read())
            until(lambda: not requests())  # The connection is still open, and its worker is idle.
        with socket.create_connection(address) as link:
            link.sendall(b"GET /orders?token=1 HTTP/1.1\r\nHost: shop\r\n\r\n")
            assert set(until(requests)) == {"GET /orders"}
