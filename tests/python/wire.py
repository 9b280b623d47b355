"""Plain HTTP, for tests that look at the server from outside."""

import http.client
import json
import time
from contextlib import closing
from urllib.parse import urlsplit


def connect(url):
    return closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120))


def call(url, route, body=None, headers=None):
    """The status and the text. With a body it is a POST."""
    with connect(url) as connection:
        headers = {"Content-Type": "application/json"} | (headers or {})
        connection.request("POST" if body else "GET", route, json.dumps(body) if body else None, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def figures(url):
    samples = (line.rsplit(" ", 1) for line in call(url, "/metrics")[1].splitlines() if not line.startswith("#"))
    return {name.removeprefix("reprise_"): float(value) for name, value in samples}


def wait_until(holds):
    """The bound only turns a hang into a failure."""
    for _ in range(3000):
        if holds():
            return
        time.sleep(0.02)
    raise AssertionError("the condition never came true")
