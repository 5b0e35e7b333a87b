"""Who gets in."""

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.viewer.guard import ViewerGuard
from rewardline._pipeline.viewer.server import Viewer

TOKEN = "a+token/for=the-viewer"


def guarded(token=None):
    return TestClient(ViewerGuard(PlainTextResponse("rollouts"), token), base_url="http://127.0.0.1:7373")


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("GET", {"host": "localhost:9000"}, 200),  # through a tunnel
        ("GET", {"host": "[::1]:7373"}, 200),
        ("GET", {"host": "other.example"}, 403),
        ("GET", {"host": "127.0.0.1.other.example:7373"}, 403),
        ("GET", {"host": "localhost@other.example"}, 403),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}, 403),
        ("GET", {"origin": "http://other.example"}, 403),
        ("POST", {"origin": "http://127.0.0.1:7373"}, 200),
        ("POST", {"origin": "http://127.0.0.1:8000"}, 403),
        ("POST", {"origin": "null"}, 403),
        ("POST", {"sec-fetch-site": "same-site", "sec-fetch-dest": "document"}, 403),
        ("POST", {"content-length": "1000000"}, 413),
    ],
    ids=str,
)
def test_on_loopback_only_its_own_pages_and_names_pass(method, headers, status):
    answer = guarded().request(method, "/", headers=headers)
    assert answer.status_code == status
    assert (
        "default-src 'none'" in (policy := answer.headers["content-security-policy"])
        and "unsafe" not in policy
    )


def test_a_browser_signs_in_once_and_lands_on_the_page_that_it_asked_for():
    browser, address = guarded(TOKEN), "http://trainer-7:7373/run?run=a"
    for refused in (
        browser.get(address),
        browser.post(address, data={"token": "guess"}),
        browser.post("/mark"),
    ):
        assert (refused.status_code, "rollouts" in refused.text) == (401, False)
    answer = browser.post(address, data={"token": TOKEN})
    assert (answer.text, answer.url) == ("rollouts", address)
    cookie = answer.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and TOKEN not in cookie
    assert browser.post(address, headers={"origin": "http://other.example"}).status_code == 403


def test_a_program_sends_the_token_as_it_does_to_the_gateway():
    statuses = [
        guarded(TOKEN).get("/", headers={"authorization": f"Bearer {each}"}).status_code
        for each in (TOKEN, "x")
    ]
    assert (statuses, guarded(TOKEN).get("/health").status_code) == ([200, 401], 200)


def test_it_does_not_listen_beyond_loopback_without_a_token(tmp_path):
    with pytest.raises(ConfigError, match="set REWARDLINE_TOKEN"):
        Viewer(f"sqlite:///{tmp_path / 'store.db'}", "0.0.0.0", 0)
