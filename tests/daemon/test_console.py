import pytest
from playwright.sync_api import expect

import surgewatch
from tests.live import TOKEN, WITH_TOKEN, amplification, eventually
from tests.packet_builders import SERVER
from tests.pages import beyond_the_edge, broken_words, clipped_on_paper, drawn_charts
from tests.stored_state import fill, stored

pytestmark = pytest.mark.slow
NAME = '<img src=x> "shop"/?'
SETTINGS = f"[customers.'{NAME}']\nprefixes = '203.0.113.0/24'\n[exporters.'127.0.0.1']\n"
SETTINGS += f"name = '{NAME}'\n[response]\nmode = 'approve'\nvia = 'flowspec'\n"
SETTINGS += "routes_file = 'routes'\n" + WITH_TOKEN
expect.set_options(timeout=15_000)


@pytest.fixture
def attacked(watching, tmp_path):
    past = [stored(f"past{number}", 60 * number) for number in range(212)]
    watched = watching(SETTINGS, state=fill(tmp_path / "state", past))
    with amplification(watched.port):
        watched.name = watched.event("update").incident.id
        yield watched


@pytest.fixture
def console(attacked, visit):
    credentials = {"username": "", "password": TOKEN}
    return lambda path, **more: visit(attacked.url(path), http_credentials=credentials, **more)


def refreshed(page):
    made = page.locator("#made")
    expect(made).not_to_have_text(made.inner_text())


@pytest.mark.parametrize("width", [1280, 360])
def test_every_page_fits_draws_and_keeps_names_as_text(attacked, console, width):
    page = console("/", width=width)
    customer = page.get_by_role("link", name=NAME).first.get_attribute("href")
    charted = ["/", f"/incidents/{attacked.name}", f"/target?address={SERVER}", f"/{customer}"]
    reports = [f"/incidents/{attacked.name}/report", f"/{customer}".replace("?", "/report?", 1)]
    for path in [*charted, "/incidents", "/customers", "/mitigations", "/feeds", *reports]:
        assert page.goto(attacked.url(path)).ok
        assert bool(drawn_charts(page)) == (path in charted + reports), path
        assert NAME in page.locator("main").inner_text(), path
        assert not page.locator("img").count()
        assert not broken_words(page), path
        assert not (clipped_on_paper if path in reports else beyond_the_edge)(page), path


def test_a_refresh_keeps_focus_selection_and_typing_under_a_resting_pointer(console):
    page = console("/")
    page.get_by_label("Any address").fill("203.0")
    page.locator("#past h2").select_text()
    approve = page.get_by_role("button", name="Approve")
    approve.hover()
    approve.evaluate("(button) => button.focus()")
    refreshed(page)
    refreshed(page)
    expect(approve).to_be_focused()
    expect(page.get_by_label("Any address")).to_have_value("203.0")
    assert page.evaluate("getSelection().toString()") == "Past incidents"
    assert drawn_charts(page) == ["inbound"]
    assert len(page.evaluate("Chart.getChart('inbound').scales.x.ticks")) > 2


def test_an_action_names_its_object_and_a_double_click_changes_nothing(console, tmp_path):
    page, routes = console("/mitigations"), tmp_path / "routes"
    page.get_by_role("button", name="Approve").dblclick()
    expect(page.locator("#question")).to_contain_text(f"for {SERVER} ({NAME})")
    assert not routes.read_text()
    page.locator("dialog .primary").press("Enter")
    expect(page.locator("#outcome")).to_contain_text("applied")
    assert SERVER in routes.read_text()
    expect(page.locator("#audit")).to_contain_text("web 127.0.0.1")


def test_a_false_mark_offers_a_silence_on_a_phone(attacked, console, tmp_path):
    page = console(f"/incidents/{attacked.name}", width=360)
    page.get_by_role("button", name="Mark as false").click()
    page.get_by_label("Also silence").check()
    page.get_by_label("Reason").fill("<b>backup")
    page.locator("dialog .primary").click()
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.locator("#state")).to_contain_text("a false alarm")
    expect(page.locator("#course")).to_contain_text("is marked as a false alarm. (web")
    (silence,) = surgewatch.Silences(tmp_path / "state").entries()
    assert silence.items() >= {"target": SERVER, "vector": "udp_amplification"}.items()
    expect(page.locator("#state")).to_contain_text("<b>backup")


def test_failures_and_stale_data_are_said(attacked, console, tmp_path):
    page = console("/mitigations")
    page.get_by_role("button", name="Ban").click()
    page.get_by_label("Protected address").fill("198.51.100.1")
    page.get_by_label("Protocol").select_option("udp")
    page.locator("dialog .primary").click()
    expect(page.locator("#failure")).to_contain_text("it is not protected")
    unknown = console("/incidents/nothing")
    expect(unknown.locator("main")).to_contain_text("There is no incident 'nothing'.")
    (tmp_path / "watch.toml").write_text(SETTINGS.replace("0123", "4567"))
    attacked.service.reload()
    expect(page.locator("#stale")).to_contain_text("The token is no longer accepted")
    attacked.stop()
    expect(page.locator("#stale")).to_contain_text("does not answer. This page is as of")


def test_nothing_is_hidden_without_a_sign(console):
    page = console("/")
    expect(page.locator("#past")).to_contain_text("These are 10 of 212.")
    page.get_by_role("link", name="See all past incidents").click()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".paging")).to_contain_text("51 to 100 of 212")
    page.get_by_label("Search").fill("past21")
    page.keyboard.press("Enter")
    expect(page.locator(".paging")).to_contain_text("1 to 3 of 3")


def test_the_most_severe_of_many_open_incidents_comes_first(watching, tmp_path):
    many = [stored(f"low{n}", 1, True, target=f"203.0.113.{n}") for n in range(71)]
    state = fill(tmp_path / "state", [stored("worst", 50, True, severity="high"), *many])
    page = watching(state=state, http="127.0.0.1:0").get("/").text
    assert page.index("incidents/worst") < page.index("incidents/low")
    assert "These are 10 of 72." in page


def test_reports_by_command_say_what_was_examined(attacked, command, tmp_path):
    state, output = tmp_path / "state", tmp_path / "report.html"
    assert command("report", "--state", state, "-o", output, "--customer", NAME)[0] == 0
    assert "213 attacks" in output.read_text()
    assert "Traffic was watched for 0.0% of that time" in output.read_text()
    assert command("report", attacked.name, "--state", state, "-o", output)[0] == 0
    assert "The figures are estimates" in output.read_text()
    assert command("report", "--state", state, "-o", output)[0] == 2
    eventually(
        lambda: attacked.get(f"/api/incidents/{attacked.name}/sources.csv").text.count("\n") > 9
    )
