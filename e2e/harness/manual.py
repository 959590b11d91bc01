"""The code that the README and the manual show."""

import re


def blocks(page):
    return re.findall(r"^```(yaml|sh|python)\n(.*?)^```", page.read_text(), re.M | re.S)
