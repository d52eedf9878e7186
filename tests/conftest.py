import gc
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import surgewatch
from surgewatch.cli import run
from tests.builders import QUICK, flow_table

# Set before the first kernel is imported: a read outside a buffer must fail a test.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
# Tests run side by side, and OpenMP's idle threads would spin on the others' cores.
os.environ["OMP_NUM_THREADS"] = "1"
# As the command does: searching the libraries' objects for garbage would be much of each test.
gc.set_threshold(500_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def _unavailable(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SURGEWATCH_DATA", default))
    if not folder.is_dir():
        _unavailable("the real data is missing: set SURGEWATCH_DATA")
    return folder


@pytest.fixture(scope="session")
def program():
    return lambda name: shutil.which(name) or _unavailable(f"{name} is not installed")


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "flows.csv"
    flow_table(600).write_csv(path)
    return path


@pytest.fixture(scope="session", params=["default", "paper"])
def model(request, table, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    surgewatch.train(table, path, recipe=request.param, **QUICK)
    return path


@pytest.fixture
def command(capsys):
    """Runs the command line and returns its status, output and diagnostics."""

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def save(tmp_path):
    def write(content, name="capture.pcap"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def isolated():
    """The words before a command that give it new namespaces."""
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        _unavailable("namespaces need root")
    return lambda *kinds: ("unshare", *kinds)


@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a page. An error in its scripts fails the test."""
    errors, contexts = [], []

    def opened(url, width=1280, **options):
        viewport = {"width": width, "height": 800}
        contexts.append(browser.new_context(viewport=viewport, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(str(url))
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def local_zone():
    """Sets this machine's time zone."""
    with pytest.MonkeyPatch.context() as patch:
        yield lambda name: (patch.setenv("TZ", name), time.tzset())
    time.tzset()
