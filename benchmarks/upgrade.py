"""A running release 0.1.0, upgraded in the middle of an attack: python -m benchmarks.upgrade

It then runs that release's tutorials against this code. It needs root, softflowd, curl, and the
package zstandard, which that release used.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import surgewatch
from benchmarks.common import isolate
from tests.live import Process, amplification, announced, eventually

_RELEASE, _PORT = "8e6a613", 2055
_SETTINGS = f"""
listen = ["127.0.0.1:{_PORT}"]
protect = ["203.0.113.0/24"]
state = "state"
[response]
mode = "automatic"
via = ["flowspec"]
routes_file = "routes"
"""


def _upgrade(folder: Path, release: Path) -> None:
    (folder / "watch.toml").write_text(_SETTINGS)
    options = "--config", folder / "watch.toml"
    prefix = "env", f"PYTHONPATH={release}/src"
    with Process(*options, prefix=prefix) as old, amplification(_PORT):
        name, routes = old.event("start")["id"], folder / "routes"
        before = eventually(lambda: routes.exists() and announced(routes))
        old.end(9)  # a clean stop of that release would end the incident
    with Process(*options) as new, amplification(_PORT):
        print("Its routes stay:", set(before) <= set(announced(routes)))
        print("Its incident goes on:", new.event("update")["id"] == name)
        print("Exit status:", new.end(), *new.log)
    print("Stored incidents:", len(surgewatch.incidents(folder / "state")))


def _tutorial(page: Path) -> None:
    code = "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PATH": path}
        subprocess.run(["bash", "-ec", code], cwd=folder, env=environment, check=True)
    print(f"Its {page.name} ran.")


if __name__ == "__main__":
    isolate(__spec__.name)
    with tempfile.TemporaryDirectory() as scratch:
        files = subprocess.run(["git", "archive", _RELEASE], capture_output=True, check=True)
        subprocess.run(["tar", "-xC", scratch], input=files.stdout, check=True)
        _upgrade(Path(scratch), Path(scratch))
        for tutorial in sorted(Path(scratch).glob("docs/tutorial-*.md")):
            _tutorial(tutorial)
