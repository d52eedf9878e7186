import json

import requests

from surgewatch.api.own_inputs import marked_windows
from surgewatch.core.remarks import Remarks
from tests.live import amplification

TOKEN = "0123456789abcdef"


def test_a_marked_incident_keeps_its_windows_for_adapt(watching, command, tmp_path):
    state = tmp_path / "state"
    watched = watching(f'[http]\ntoken = "{TOKEN}"', http="127.0.0.1:0", state=state)
    with amplification(watched.port):
        name = watched.event("update").incident.id
    status, _, error = command("adapt", "--state", state, "-o", tmp_path / "m")
    assert (status, "no incident is marked" in error) == (2, True)

    url, auth = watched.url(f"/api/incidents/{name}/mark/true"), ("", TOKEN)
    assert requests.post(url, auth=auth).status_code == 403
    assert requests.post(url, auth=auth, headers={"X-Surgewatch": "1"}).json()["marked"] is True
    assert set(marked_windows(state, Remarks()).labels[:, 0]) == {1}

    watched.stop()
    _, output, _ = command("incidents", name, "--state", state, "--mark", "false", "--json")
    assert json.loads(output)["marked"] is False
    assert set(marked_windows(state, Remarks()).labels[:, 0]) == {0}
    assert command("incidents", "nothing", "--state", state, "--mark", "true")[0] == 2
