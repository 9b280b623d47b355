"""What only the real process can show: its environment, its flags and its signals."""

import json
import signal

from conftest import TINY, serving
from wire import call, connect, wait_until

REQUEST = {"prompt": "a", "max_tokens": 1}


def test_access_comes_from_the_variable_and_the_flags(monkeypatch):
    monkeypatch.setenv("REPRISE_API_KEY", "one, two")
    with serving(TINY, "--allow-origin", "https://app.example:443/", "--allow-host", "llm.example") as (url, _):
        for status, headers in [
            (401, {}),
            (200, {"x-api-key": "two"}),
            (200, {"x-api-key": "one", "Origin": "https://app.example", "Host": "llm.example:80"}),
            (403, {"x-api-key": "one", "Host": "app.example"}),
        ]:
            assert call(url, "/v1/completions", REQUEST, headers)[0] == status
    with serving(TINY, "--api-key", "three", "--api-key", "four") as (url, _):
        statuses = [call(url, "/version", headers={"x-api-key": key})[0] for key in ["one", "three", "four"]]
        assert statuses == [401, 200, 200]


def test_sigterm_drains_and_a_second_signal_ends_it():
    endless = {"prompt": ["a", "b", "c", "d"], "n": 64, "max_tokens": -1, "ignore_eos": True, "stream": True}
    with serving(TINY, "--drain-time", "3600") as (url, process), connect(url) as connection:
        connection.request("POST", "/v1/completions", json.dumps(endless))
        assert connection.getresponse().status == 200
        process.send_signal(signal.SIGTERM)
        wait_until(lambda: call(url, "/health")[0] == 503)
        assert call(url, "/v1/completions", REQUEST)[0] == 503
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
