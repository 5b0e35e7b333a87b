import html
import re

import pytest
from starlette.testclient import TestClient

from ops.harness.servers import eventually
from rewardline._pipeline.viewer import app, following


class Pages(TestClient):
    def read(self, path, **parameters):
        def settled():
            answer = self.get(path, params={"run": "run"} | parameters)
            assert answer.is_success, answer.text
            return "data-hurry" not in answer.text and answer.text

        return eventually(settled)

    def words(self, path, **parameters):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", self.read(path, **parameters))).split())

    def names(self, **parameters):
        return "".join(re.findall('<td class="name"><a [^>]*>([^<]*)', self.read("groups", **parameters)))

    def curve(self, title, path="run", **parameters):
        figure = self.read(path, **parameters).split(f'data-title="{title}"')[1].split("</figure>")[0]
        return re.findall('aria-label="([^"]*: [^"]*)"', figure)


@pytest.fixture
def pages(store, monkeypatch):
    """Each page waits for the store as it is now."""
    monkeypatch.setattr(following, "LONGEST_REST_SECONDS", 0)
    monkeypatch.setattr(app, "PAGE_WAITS_SECONDS", 60)
    return Pages(app.build_viewer(store.url, None), base_url="http://127.0.0.1")
