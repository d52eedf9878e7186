import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/tutorial-researchers.md").read_text()


@pytest.mark.slow
def test_the_tutorial_runs_as_it_is_written(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = ""
    for language, program in (("sh", ["bash", "-ec"]), ("python", [sys.executable, "-c"])):
        code = "".join(re.findall(f"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))
        done = subprocess.run(
            [*program, code],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        printed += done.stdout
    for shown in (
        "198.18.0.7",
        "roc_auc",
        "torch.Size([2, 2, 2, 32, 32])",
        "Logistic",
        "One layer",
    ):
        assert shown in printed
    assert {"training.html", "compare.html", "scores.csv"} <= {e.name for e in tmp_path.iterdir()}
