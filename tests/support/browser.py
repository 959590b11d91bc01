"""Headless Chromium, driven through its DevTools pipe."""

import base64
import itertools
import json
import os
import signal
import socket
import subprocess
from pathlib import Path


class Browser:
    def __init__(self, profile):
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(120)
        flags = [
            "--headless",
            "--remote-debugging-pipe",
            f"--user-data-dir={profile}",
            "--no-sandbox",  # The tests run as root.
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
            "--no-proxy-server",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        with theirs:
            self._process = subprocess.Popen(
                ["sh", "-c", 'exec chromium "$@" 3<&0 4>&0', "sh", *flags],
                stdin=theirs,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._ids = itertools.count(1)
        self._input = b""
        self._session = {}
        self.errors = []  # Exceptions, failed requests and violations of the page's policy.
        tab = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **tab)
        self._call("Emulation.setFocusEmulationEnabled", enabled=True)
        for domain in ("Runtime", "Log"):
            self._call(f"{domain}.enable")

    def open(self, url, width=1200, height=800):
        self._call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        self._call("Page.navigate", url=url)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self._call("Emulation.setEmulatedMedia", features=features)

    def evaluate(self, script):
        answer = self._call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def press(self, key):
        codes = {
            "Tab": 9,
            "Escape": 27,
            "End": 35,
            "ArrowLeft": 37,
            "ArrowRight": 39,
            "ArrowDown": 40,
        }
        for kind in ("rawKeyDown", "keyUp"):
            self._call(
                "Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=codes[key]
            )

    def tap(self, selector):
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        box = self.evaluate(f"{element}.getBoundingClientRect().toJSON()")
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self._call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[middle])
        self._call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def clipboard(self):
        self._call("Browser.grantPermissions", permissions=["clipboardReadWrite"])
        return self.evaluate("navigator.clipboard.readText()")

    def texts(self, selector):
        """Of the matching elements that can be seen."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.filter(e => e.checkVisibility()).map(e => e.textContent)")

    def screenshot(self, path):
        picture = self._call("Page.captureScreenshot", captureBeyondViewport=True)
        Path(path).write_bytes(base64.b64decode(picture["data"]))

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._socket.close()

    def _call(self, method, **params):
        number = next(self._ids)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._socket.sendall(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != number:
            logged = message.get("params", {}).get("entry", {}).get("level") == "error"
            if logged or message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"])
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._input:
            chunk = self._socket.recv(1 << 20)
            assert chunk, "Chromium has ended; is it installed?"
            self._input += chunk
        message, _, self._input = self._input.partition(b"\0")
        return json.loads(message)
