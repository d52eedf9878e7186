"""What can go wrong around any command gives one message, and leaves the files as they were."""

import os
import subprocess

import pytest

from tests.builders import flow_table
from tests.live import SURGEWATCH
from tests.own_service import meters

# The words up to the input, and from there up to the output.
JOBS = [
    ("detect", "--report"),
    ("detect --exports", "--report"),
    ("flows", "-o"),
    ("flows --exports", "-o"),
    ("score", "-o"),
    ("evaluate", "--report"),
    ("train", "-o"),
    ("compare", "--report"),
    ("adapt --benign", "-o"),
]


def content_for(job):
    is_capture = job.startswith(("detect", "flows"))
    return meters(0, 3) if is_capture else flow_table(2000).write_csv().encode()


@pytest.mark.parametrize(("job", "option"), JOBS)
@pytest.mark.parametrize("content", [b"", b"\x89PNG\r\n" + bytes(range(256)) * 9, b"\x1f\x8bcut"])
def test_an_empty_or_foreign_file_is_named(command, save, tmp_path, job, option, content):
    path = save(content, "given")
    status, output, error = command(*job.split(), path, option, tmp_path / "out.csv")
    assert (status, output) == (2, "")
    assert error.startswith(f"surgewatch: {path}: ")
    assert error.count("\n") == 1
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("job", "option"), JOBS)
def test_an_output_never_replaces_an_input(command, save, tmp_path, job, option):
    path = save(content := content_for(job), "given.csv")
    (link := tmp_path / "link.csv").symlink_to(path)
    status, _, error = command(*job.split(), path, option, link)
    assert (status, "would replace an input" in error) == (2, True)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "job",
    [
        "flows IN -o full/out.parquet",
        "score IN -o full/out.csv",
        "detect IN --report full/out.html",
        "train IN --epochs 1 --steps-per-epoch 1 -o full/out",
        "simulate --seconds 2 -o full/out.pcap",
    ],
)
@pytest.mark.slow
def test_a_full_disk_leaves_no_file(isolated, save, tmp_path, job):
    save(content_for(job), "IN")
    (tmp_path / "full").mkdir()
    script = f'mount -t tmpfs -o size=8k none full && "$0" {job}; echo status $? $(ls -A full)'
    call = [*isolated("--mount"), "sh", "-c", script, SURGEWATCH]
    done = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "status 2"
    assert done.stderr.splitlines()[-1].startswith("surgewatch: full/out")
    assert "No space left" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("job", ["detect", "evaluate"])
def test_a_closed_pipe_ends_it_in_silence(save, job):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as closed:
        call = [SURGEWATCH, job, save(content_for(job))]
        done = subprocess.run(call, stdout=closed, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 141
    assert "Broken" not in done.stderr
