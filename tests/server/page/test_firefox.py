"""The page's main path in headless Firefox, driven over WebDriver BiDi: Playwright needs its own build of it."""

import itertools
import json
import re
import shutil
import subprocess
import time

import pytest
from server.page.defaults import listed
from support import fitted
from websockets.sync.client import connect

FIREFOX = next(filter(None, map(shutil.which, ["firefox-esr", "firefox"])), None)
pytestmark = pytest.mark.skipif(FIREFOX is None, reason="this test needs firefox on PATH")

OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.call("session.new", capabilities={})
        self.context = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        reply = json.loads(self._socket.recv(120))
        assert reply["type"] == "success", reply
        return reply["result"]

    def _value(self, script):
        options = {"target": {"context": self.context}, "awaitPromise": False}
        return json.loads(
            self.call("script.evaluate", expression=f"JSON.stringify({script})", **options)["result"]["value"]
        )

    def expect(self, selector, texts):
        script, end = f"[...document.querySelectorAll('{selector}')].map(node => node.textContent)", time.time() + 60
        while (found := self._value(script)) != list(map(str, texts)):
            assert time.time() < end, found
            time.sleep(0.1)

    def click(self, selector):
        node = f"document.querySelector('{selector}')"
        box = self._value(f"({node}.scrollIntoView({{block: 'center'}}), {node}.getBoundingClientRect())")
        move = {"type": "pointerMove", "x": int(box["x"] + box["width"] / 2), "y": int(box["y"] + box["height"] / 2)}
        self._act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def type(self, text):
        self._act("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def _act(self, kind, actions):
        self.call(
            "input.performActions", context=self.context, actions=[{"type": kind, "id": kind, "actions": actions}]
        )


@pytest.fixture
def tab(tmp_path):
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in OFFLINE.items()))
    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0", "about:blank"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as firefox:
        try:
            address = next(filter(None, (re.search(r"ws://\S+", line) for line in firefox.stderr)))[0]
            with connect(f"{address}/session", proxy=None, open_timeout=120) as socket:
                yield Tab(socket)
        finally:
            firefox.terminate()


def test_search_rate_reload_and_look_at_similar_items(tab, server):
    model = fitted("gibbs")
    server.serve(model)
    tab.call("browsingContext.navigate", context=tab.context, url=server.url, wait="complete")
    tab.expect("#list .title", listed(model, {})["item"])
    tab.click("#search")
    tab.type("111")
    tab.expect("#matches .title", [111])
    tab.click("#matches .rater button:last-child")
    tab.expect("#list .title", items := listed(model, {111: 5})["item"])
    tab.click("#list .others button")
    tab.expect("#rated [aria-pressed=true]", ["Not for me", 5])
    tab.call("browsingContext.reload", context=tab.context, wait="complete")
    tab.expect("#list .title", listed(model, {111: 5}, exclude=items[:1])["item"])
    tab.expect("#matches .title", [111])
    tab.click("#matches .others button:last-child")
    tab.expect("dialog[open] .title", model.similar_items(111)["neighbor"])
    tab.click("#neighbors .rater button:last-child")
    tab.call("browsingContext.traverseHistory", context=tab.context, delta=-1)
    tab.expect("dialog[open]", [])
    tab.expect("#matches :focus", ["Similar"])
