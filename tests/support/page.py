"""Checks on what the gateway's page shows in a browser."""

import re

from support import ROOT, eventually

SCREENSHOTS = ROOT / "build" / "screenshots"
WORKER = "[data-job=worker]"


def sees(browser, selector, pattern):
    eventually(
        lambda: any(re.search(pattern, text) for text in browser.texts(selector)),
        f"{pattern!r} in {selector}",
    )


def contrast(browser, selector, ground=".card"):
    """Of an element's text against its card, as WCAG defines it."""

    def luminance(selector, style):
        colour = browser.evaluate(f"getComputedStyle(document.querySelector('{selector}')).{style}")
        channels = [((int(c) / 255 + 0.055) / 1.055) ** 2.4 for c in re.findall(r"\d+", colour)]
        return sum(w * c for w, c in zip((0.2126, 0.7152, 0.0722), channels, strict=True)) + 0.05

    text, card = luminance(selector, "color"), luminance(ground, "backgroundColor")
    return text / card
