import json
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest
import requests

import surgewatch
from tests.live import TOKEN, Process, eventually


class Watched:
    """A service in this process, with a thread that collects its events."""

    def __init__(self, service):
        self.service, self.events = service, []
        self._reader = Thread(target=self.events.extend, args=[service])
        self._reader.start()

    @property
    def port(self):
        return self.service.listening[0].port

    def url(self, path):
        return f"http://{self.service.http}{path}"

    def get(self, path, **parameters):
        return requests.get(self.url(path), parameters, auth=("", TOKEN))

    def change(self, path, method="POST", **body):
        headers = {"X-Surgewatch": "1", "Authorization": f"Bearer {TOKEN}"}
        return requests.request(method, self.url(path), json=body or None, headers=headers)

    def stop(self):
        self.service.stop()
        self._reader.join()
        return self.events

    def event(self, kind):
        return eventually(lambda: next((each for each in self.events if each.kind == kind), None))


@pytest.fixture
def watching(tmp_path):
    with ExitStack() as stack:

        def start(settings="", **options):
            (tmp_path / "watch.toml").write_text(settings)
            options = {"listen": ["127.0.0.1:0"], "config": tmp_path / "watch.toml"} | options
            watched = Watched(surgewatch.watch(**options))
            stack.callback(watched.stop)
            return watched

        yield start


class Hook(ThreadingHTTPServer):
    """Answers with the `statuses` in turn, and then 200. While `hangs`, it does not answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.statuses, self.received, self.keys = [], [], []
        self.hangs, self.closing = False, Event()
        self.address = f"127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        hook.keys.append(self.headers["Idempotency-Key"])
        if hook.hangs:
            hook.closing.wait()
            return
        status = hook.statuses.pop(0) if hook.statuses else 200
        if status == 200:
            hook.received.append(json.loads(body))
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def new_hook():
    with ExitStack() as stack:

        def start():
            hook = stack.enter_context(Hook())
            Thread(target=hook.serve_forever, args=[0.02]).start()
            stack.callback(hook.shutdown)
            stack.callback(hook.closing.set)
            return hook

        yield start


@pytest.fixture
def process():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Process(*arguments, **options))


class Script:
    """It notes its arguments and its input, and then runs the shell's `ending`."""

    def __init__(self, path, ending):
        self.path, self._calls = path, path.with_suffix(".calls")
        self._calls.touch()
        path.write_text(f'#!/bin/sh\necho "$* $(cat)" >> {self._calls}\n{ending}\n')
        path.chmod(0o700)

    def settings(self, more="", section="scripts"):
        return f'[[{section}]]\npath = "{self.path.name}"\n{more}\n'

    @property
    def calls(self):
        return [line.split(" ", 4) for line in self._calls.read_text().splitlines()]

    @property
    def actions(self):
        return [each[3] for each in self.calls]


@pytest.fixture
def new_script(tmp_path):
    return lambda name="notify", ending="": Script(tmp_path / name, ending)
