"""Real Firefox, driven over WebDriver BiDi.

Playwright drives its own build of Firefox, and sends the ESR release a command that it lacks. So
this speaks the few commands that the tests need. Every step waits for a condition.
"""

import json
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from urllib.parse import urlsplit

import pytest
import websocket

from tests.support.servers import eventually

ENTER, END = "\ue007", "\ue010"  # WebDriver's codes for these keys

_PATIENCE = 90  # seconds; a busy machine is slow, not wrong
_LOADED = "document.readyState === 'complete'"
_PREFERENCES = {
    "network.dns.disabled": True,  # No name resolves, and the tests use 127.0.0.1.
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.search.update": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "ui.useOverlayScrollbars": 1,  # as on a phone, where they take no width
}


class CommandFailed(Exception):
    pass


@contextmanager
def firefox(profile, dark=False):
    """A `Session` in a new process, which writes only in the folder `profile`."""
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Firefox is not on PATH")
    preferences = _PREFERENCES | {"layout.css.prefers-color-scheme.content-override": int(not dark)}
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in preferences.items()]
    (profile / "user.js").write_text("\n".join(lines))
    log = profile / "output.log"
    with ExitStack() as stack:
        process = subprocess.Popen(
            [
                program,
                "--headless",
                "--no-remote",
                "--remote-debugging-port=0",
                "--profile",
                profile,
            ],
            env=os.environ | {"HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1"},
            stdout=stack.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        stack.callback(process.wait)
        stack.callback(_kill_group, process)

        def address():
            text = log.read_text(errors="replace")
            assert process.poll() is None, text
            rest = text.partition("WebDriver BiDi listening on ")[2]
            return "\n" in rest and rest.split()[0]

        url = f"{eventually(address, _PATIENCE)}/session"
        socket = websocket.create_connection(
            url, _PATIENCE, suppress_origin=True, http_no_proxy=["*"]
        )
        stack.callback(socket.shutdown)
        yield Session(socket)


def _kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Session:
    def __init__(self, socket):
        self._socket, self._ids, self._events = socket, count(1), []
        self.send("session.new", capabilities={})

    def send(self, method, **params):
        """The command's result. Events that arrive meanwhile are kept."""
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv())).get("id") != number:
            if message["type"] == "event":
                self._events.append(message["params"])
        if message["type"] == "error":
            raise CommandFailed(f"{method}: {message['error']}: {message['message']}")
        return message["result"]

    @contextmanager
    def visit(self, url, width):
        """A `Page` with its own storage. It must not throw, nor ask another host for anything."""
        with closing(Page(self, width)) as page:
            self._events.clear()
            events = ["log.entryAdded", "network.beforeRequestSent"]
            subscription = self.send("session.subscribe", events=events, contexts=[page.context])
            page.goto(url)
            yield page
            self.send("session.unsubscribe", subscriptions=[subscription["subscription"]])
            errors = [event for event in self._events if event.get("level") == "error"]
            thrown = [error["text"] for error in errors if error["type"] == "javascript"]
            asked = {urlsplit(e["request"]["url"]) for e in self._events if "request" in e}
            hosts = {parts.netloc for parts in asked if parts.scheme.startswith("http")}
        assert not thrown, thrown
        assert hosts <= {urlsplit(url).netloc}, hosts


class Page:
    def __init__(self, session, width):
        self._session = session
        self._user = session.send("browser.createUserContext")["userContext"]
        created = session.send("browsingContext.create", type="tab", userContext=self._user)
        self.context = created["context"]
        self._send("browsingContext.setViewport", viewport={"width": width, "height": 800})

    def close(self):
        self._session.send("browser.removeUserContext", userContext=self._user)

    def goto(self, url):
        self.wait(_LOADED)  # Leaving earlier could replace this page in the history.
        self._send("browsingContext.navigate", url=url, wait="complete")

    def back(self):
        self.wait(_LOADED)
        self.evaluate("setTimeout(() => history.back())")

    def evaluate(self, expression):
        """The value of a JavaScript expression, in which `$` and `$$` select elements."""
        code = f"""(async () => {{
          const $ = (selector) => document.querySelector(selector);
          const $$ = (selector) => [...document.querySelectorAll(selector)];
          return JSON.stringify(await ({expression}) ?? null);
        }})()"""
        target = {"context": self.context}
        done = self._session.send(
            "script.evaluate", expression=code, target=target, awaitPromise=True
        )
        if done["type"] == "exception":
            raise CommandFailed(done["exceptionDetails"]["text"])
        return json.loads(done["result"]["value"])

    def wait(self, expression, holds=bool):
        """Wait for a value that `holds`. Evaluating can fail while the page loads or redraws."""
        last = None

        def attempt():
            nonlocal last
            try:
                return holds(last := self.evaluate(expression))
            except CommandFailed as error:
                last = error
                return False

        try:
            eventually(attempt, _PATIENCE)
        except AssertionError:
            seen = self.evaluate("[location.href, document.body.innerText]")
            pytest.fail(f"{expression} stayed {last!r} in {seen}")
        return last

    def wait_for_text(self, selector, text):
        """Until the first visible match holds `text`."""
        self.wait(f"{_visible(selector)}.innerText", lambda found: text in (found or ""))

    def click(self, selector):
        """By script, since the page may move between finding a point and pressing it."""
        self.wait(f"(node => (node.click(), true))({_visible(selector)})")

    def choose(self, selector, label):
        self.wait(f"""(node => {{
          [...node.options].find((option) => option.text === {json.dumps(label)}).selected = true;
          node.dispatchEvent(new Event("input", {{bubbles: true}}));
          node.dispatchEvent(new Event("change", {{bubbles: true}}));
          return true;
        }})({_visible(selector)})""")

    def type(self, selector, keys):
        """Press real keys in an element, over whatever it holds."""
        focus = "node => (node.focus(), node.select?.(), node === document.activeElement)"
        self.wait(f"({focus})({_visible(selector)})")
        presses = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._send("input.performActions", actions=[{"type": "key", "id": "k", "actions": presses}])

    def _send(self, method, **params):
        return self._session.send(method, context=self.context, **params)


def _visible(selector):
    return f"$$({json.dumps(selector)}).find((node) => node.checkVisibility())"
