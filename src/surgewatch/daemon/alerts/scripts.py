"""Runs a program as FastNetMon runs its notify script."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress

from surgewatch.config import TOKEN_VARIABLE, Script
from surgewatch.core.errors import InputError
from surgewatch.daemon.alerts.channels import DeliveryError
from surgewatch.daemon.alerts.messages import Message

_SHOWN_BYTES = 300


class ScriptChannel:
    """A run that fails is not repeated, since it may have done half of its work."""

    parallel, takes_digests = 16, False

    def __init__(self, name: str, script: Script) -> None:
        if not script.path.is_file():
            raise InputError(f"{name}: there is no file {script.path}")
        if not os.access(script.path, os.X_OK):
            raise InputError(f"{name}: {script.path} is not executable")
        self._script, self.timeout_seconds = script, script.timeout_seconds

    def deliver(self, messages: list[Message]) -> None:
        (message,) = messages
        try:
            problem = self._run(message.payload["arguments"], message.payload["input"])
        except OSError as error:
            problem = f"it could not be run ({error.strerror})"
        if problem:
            raise DeliveryError(f"with '{message.text}', {problem}", is_hopeless=True)

    def _run(self, arguments: list[str], incident: object) -> str:
        """Its errors go to a file, as a child that it leaves behind would hold a pipe open."""
        environment = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
        with tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                [self._script.path, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                env=environment,
                start_new_session=True,
            )
            try:
                given = f"{json.dumps(incident)}\n".encode()
                process.communicate(given, self._script.timeout_seconds)
            except subprocess.TimeoutExpired:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.communicate()
                return f"it timed out after {self._script.timeout_seconds:g} s, and was killed"
            errors.seek(max(errors.seek(0, os.SEEK_END) - _SHOWN_BYTES, 0))
            said = " ".join(errors.read(_SHOWN_BYTES).decode(errors="replace").split())
        status = process.returncode
        return f"it ended with status {status}{said and f' ({said})'}" if status else ""
