"""The main paths in a real browser, over a run that real workers scored."""

import re
import shutil
import subprocess
import threading
from types import SimpleNamespace

import pytest

from ops.harness.deployment import COMMAND, group, rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from ops.harness.servers import eventually
from ops.harness.viewer import RunningViewer
from rewardline._pipeline.viewer.app import build_viewer
from rewardline._pipeline.web.server import address_of, http_server, listen
from tests.support.images import anthropic_part, openai_part, text, user

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

MARKUP = (
    '</div></article><script>document.title = "ran"</script><img src="x" onerror="document.title = 1">'
    '<style>body { display: none }</style><a href="javascript:void(0)" data-key="n">&amp; {{ 7 * 7 }}</a>"\''
)
FUNCTIONS = """
import time

def steps(turns):
    return [float("look" in turn) for turn in turns]

def tidy(completion):
    if "slowly" in completion:
        time.sleep(0.3)
    if "<script>" in completion:
        raise ValueError(completion)
    return 1
"""
JUDGE = {"type": "judge", "endpoints": ["judge"], "prompt": "Grade this: {{ completion }}", "scale": [0, 10]}
BY_TURN = {"estimator": "dr_grpo", "turns": {}}
RUBRICS = {
    "default": rubric(correct={"type": "math"}, quality=JUDGE, tidy={"type": "function", "function": "tidy"}),
    "agent": {
        "components": {"steps": {"type": "function", "function": "steps", "scope": "turn"}},
        "advantage": BY_TURN,
    },
}
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": '{"at": "door"}'}}
EPISODE = [
    {"role": "assistant", "reasoning_content": "The door first.", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": [text("It is blue."), anthropic_part("blue")]},
    {"role": "assistant", "content": "<think>So, blue.</think>Blue."},
]
ELSEWHERE = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/picture.png"}}


def sums(step):
    return [
        group("4", "5, surely", id="easy", reference="4", metadata={"topic": "sums"}),
        group("9 slowly" if step == 1 else "9", "9", id="hard", prompt="What is 3 * 3?", reference="9"),
    ]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture(scope="module", params=["embedded", pytest.param("production", marks=pytest.mark.thorough)])
def site(request, deploy):
    with scripted_endpoint() as judge:
        judge.answer = lambda call: chat(f"I read <b>it</b>. Score: {9 if 'surely' in call.text else 8}")
        config = {
            "endpoints": {"judge": {"url": judge.url, "model": "scripted"}},
            "functions": {name: f"functions.py:{name}" for name in ("steps", "tidy")},
            "rubrics": RUBRICS,
        }
        with deploy(request.param, config, FUNCTIONS) as deployment:
            if request.param == "production":
                deployment.start_workers("rules", "judge", "aggregator")
            client = deployment.client("exp")
            for step in range(3):
                client.submit(sums(step), step=step).wait()
            prompt = user(text("Which colour?"), openai_part("red"), ELSEWHERE)
            agent = group(EPISODE, "Red.", id="door", prompt=prompt, rubric="agent")
            deployment.client("agents").submit([agent]).wait()
            everywhere = dict.fromkeys(["id", "prompt", "prompt_id", "reference"], MARKUP[:120])
            marked_up = group(MARKUP, "plain", metadata={MARKUP[:30]: MARKUP}, **everywhere)
            deployment.client("<b>run</b>").submit([marked_up]).wait()
            yield SimpleNamespace(deployment=deployment, client=client, url=RunningViewer(deployment).url)


@pytest.fixture
def page(browser, site):
    """At the narrowest width. It fails on a script's error, a refusal by the CSP, or a request elsewhere."""
    context = browser.new_context(base_url=site.url, viewport={"width": 800, "height": 800})
    page, trouble = context.new_page(), []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda sent: sent.url.startswith((site.url, "data:")) or trouble.append(sent.url))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 800
    assert trouble == []
    context.close()


def test_from_the_runs_by_way_of_a_curve_to_a_judges_question_and_reply(page):
    page.goto("/")
    page.get_by_role("link", name="exp", exact=True).click()
    page.locator("[data-title=quality] a[aria-label^='train, step 1:']").click()
    expect(page.locator("#groups td.name")).to_have_text(["easy", "hard"])
    page.get_by_role("link", name="easy").click()
    first, second = (each.bounding_box() for each in page.locator(".rollout").all())
    assert first["y"] == second["y"] and first["x"] + first["width"] < second["x"]

    page.locator(".rollout").nth(1).get_by_role("link", name="quality").click()
    evidence = page.locator("#evidence .exchange .text")
    expect(evidence).to_have_text(["I read <b>it</b>. Score: 9", "Grade this: 5, surely"])
    page.reload()  # the URL holds the rollout and the score
    expect(evidence.last).to_have_text("Grade this: 5, surely")
    page.keyboard.press("k")
    expect(evidence.last).to_have_text("Grade this: 4")
    page.keyboard.press("Escape")
    expect(page.locator("#evidence")).to_be_hidden()
    page.go_back()
    expect(evidence.last).to_have_text("Grade this: 4")


def test_filters_search_and_the_keys_that_walk_through_what_was_found(page):
    page.goto("/groups?run=exp&step=0-2")
    page.get_by_label("Groups").select_option("disputed")
    expect(page.locator("#groups td.name")).to_have_text(["easy"] * 3)
    page.wait_for_load_state()
    page.keyboard.press("/")
    page.keyboard.type("SURELY\n")
    page.wait_for_url(re.compile("text=SURELY.*only=disputed"))
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator(".chosen mark")).to_have_text("surely")
    page.wait_for_load_state()
    page.keyboard.press("n")
    expect(page.locator("h1")).to_contain_text("Group easy step 1")
    page.get_by_role("link", name="Follow across steps").click()
    expect(page.locator("#curves [data-title=reward] a").nth(2)).to_have_attribute(
        "href", re.compile("step=2")
    )


def test_a_mark_by_key_is_stored_and_exported(page, site):
    def marks():
        return site.deployment.sql(
            "SELECT position, mark FROM rollout_rewards WHERE mark IS NOT NULL ORDER BY 1"
        )

    page.goto("/group?run=exp&step=0&id=easy")
    for key in "rjrw":
        page.keyboard.press(key)
    expect(page.locator(".rollout.chosen")).to_have_attribute("data-mark", "wrong")
    assert marks() == [(0, 1), (1, 0)]
    assert re.findall(r'"mark": (\w+)', site.deployment.call("export", "exp").stdout)[:3] == [
        "1",
        "0",
        "null",
    ]
    page.reload()
    expect(page.locator(".rollout.chosen")).to_have_attribute("data-mark", "wrong")
    page.keyboard.press("u")
    eventually(lambda: marks() == [(0, 1)])


def test_markup_stays_text_on_every_page(page):
    def is_clean():
        assert "rewardline" in page.title() and page.locator("main").is_visible()
        return page.locator("main :is(script, style, img, [href^=javascript]), .top b").count() == 0

    page.goto("/")
    page.get_by_role("link", name="<b>run</b>").click()
    expect(page.locator("#failures")).to_contain_text(MARKUP)
    assert is_clean()
    page.get_by_role("link", name="crash").click()
    page.get_by_label("Search").fill(MARKUP[:50])
    page.keyboard.press("Enter")
    expect(page.locator("mark")).to_have_text([MARKUP[:50]] * 2)
    assert is_clean()
    page.locator("td.name a").click()
    assert page.locator(".said .text").first.text_content() == MARKUP
    page.get_by_role("link", name="tidy crash").click()
    expect(page.locator("#evidence .exchange")).to_contain_text(re.compile(r"functions\.py.*line 11"))
    expect(page.locator("#evidence")).to_contain_text(MARKUP)
    assert is_clean()


def test_an_agents_reasoning_calls_results_images_and_turn_advantages(page):
    page.goto("/group?run=agents&step=0&id=door")
    episode = page.locator(".rollout").first
    expect(episode.locator(".reasoning .text")).to_have_text(["The door first.", "<think>So, blue.</think>"])
    expect(episode.locator(".call")).to_have_text('look{"at": "door"}')
    expect(episode.locator(".block.result")).to_have_text("It is blue.")
    # The rewards 1 and 0 give the rollout 0.5. Its first turn's return is 0.5 above the mean.
    expect(episode.locator(".turn-advantage")).to_have_text(["advantage +1", "advantage +0.5"])
    expect(page.locator("img")).to_have_count(2)
    for image in page.locator("img").all():
        image.scroll_into_view_if_needed()
        expect(image).to_have_js_property("naturalWidth", 300)
    expect(page.locator(".prompt")).to_contain_text("127.0.0.1:9/picture.png")


@pytest.mark.thorough
def test_a_slow_step_leads_to_its_slowest_rollout(page, site):
    page.goto("/run?run=exp")
    page.locator("[data-title='longest work'] a[aria-label^='train, step 1:']").click()
    page.get_by_role("row", name=re.compile("^tidy Group hard, #0")).get_by_role("link").click()
    expect(page.locator(".chosen .said")).to_have_text("9 slowly")
    times = site.deployment.sql(
        "SELECT wait_seconds, work_seconds FROM component_scores WHERE run = 'exp' AND component = 'tidy' "
        "AND step = 1 AND group_id = 'hard' AND position = 0"
    )
    assert times[0][0] > 0 and times[0][1] >= 0.3


def test_an_open_page_follows_the_run(page, site):
    page.goto("/run?run=exp")
    points = page.locator("[data-title=reward] a")
    expect(points).to_have_count(3)
    page.get_by_label("Steps").fill("half typed")
    site.client.submit(sums(3), step=3).wait()
    expect(points).to_have_count(4)
    expect(page.get_by_label("Steps")).to_have_value("half typed")


@pytest.mark.thorough
def test_another_sites_page_can_neither_read_nor_post(browser, site):
    [(rollout,)] = site.deployment.sql("SELECT max(id) FROM rollouts")
    with browser.new_context() as context:
        page = context.new_page()
        # Another origin on the same server, and a page of it whose CSP does not stand in the way.
        other = site.url.replace("127.0.0.1", "localhost")
        page.route(f"{other}/", lambda route: route.fulfill(content_type="text/html", body="<body>"))
        page.goto(other)
        assert page.evaluate("url => fetch(url).then(() => 'read', () => 'refused')", site.url) == "refused"
        fields = f"<input name=rollout value={rollout}><input name=mark value=right><button>go</button>"
        page.set_content(f"<form method=post action='{site.url}/mark'>{fields}</form>")
        page.get_by_role("button").click()
        expect(page.locator("body")).to_contain_text("no requests from another site")
    assert site.deployment.sql(f"SELECT mark FROM rollouts WHERE id = {rollout}") == [(None,)]


@pytest.mark.thorough
def test_up_serves_the_viewer(browser, deploy):
    with deploy("embedded", {"rubrics": {"default": rubric(correct={"type": "math"})}}) as deployment:
        command = [*COMMAND, "up", "--config", "rewards.yaml", "--flower-port", "0", "--viewer-port", "0"]
        up = deployment.spawn(command, stdout=subprocess.PIPE, text=True)
        with browser.new_context() as context:
            page = context.new_page()
            page.goto(next(line for line in up.stdout if line.startswith("viewer:")).split()[1])
            expect(page.locator("#runs")).to_contain_text("No run")
            deployment.client("first").submit(sums(0)).wait()
            expect(page.get_by_role("link", name="first")).to_be_visible()
            up.terminate()
            assert up.wait() == 0
            expect(page.get_by_role("status")).to_contain_text("Not updating")


@pytest.mark.thorough
def test_signing_in_with_the_token(browser, site):
    server = http_server(build_viewer(site.deployment.database.url.render_as_string(False), "a+token"))
    with listen("127.0.0.1", 0) as listener, browser.new_context() as context:
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        page = context.new_page()
        page.goto(f"{address_of('127.0.0.1', listener)}/group?run=exp&step=2&id=hard")
        for token, shown in [("guess", "not the token"), ("a+token", "What is 3 * 3?")]:
            page.get_by_label("REWARDLINE_TOKEN").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(shown)
        server.should_exit = True
        thread.join()
