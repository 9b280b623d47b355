"""What the soaks share: a client's behaviour on each route that generates."""

import json

from wire import call, connect, figures


def body_for(route, text, cap, seed):
    messages, options = [{"role": "user", "content": text}], {"num_predict": cap, "seed": seed}
    return {
        "/v1/completions": {"prompt": text, "max_tokens": cap, "seed": seed},
        "/v1/chat/completions": {"messages": messages, "max_tokens": cap, "seed": seed},
        "/v1/responses": {"input": text, "max_output_tokens": cap, "seed": seed, "store": False},
        "/v1/messages": {"messages": messages, "max_tokens": cap, "seed": seed},
        "/api/chat": {"messages": messages, "options": options, "logprobs": True},
        "/api/generate": {"prompt": text, "options": options, "logprobs": True},
    }[route]


def answer(url, route, body):
    status, text = call(url, route, body | {"stream": False})
    assert status == 200, text
    reply = json.loads(text)
    if route == "/v1/responses":
        return [item["content"] for item in reply["output"]]
    if route.startswith("/api/"):
        return reply["message" if route == "/api/chat" else "response"], reply["logprobs"]
    return reply["content" if route == "/v1/messages" else "choices"]


def stream(url, route, body):
    status, text = call(url, route, body)
    assert status == 200 and any(end in text for end in ["[DONE]", "message_stop", '"usage":{', '"done":true']), text


def cancel(url, route, body, draw):
    """Leaves at once, after the headers, or within the stream."""
    if route.startswith("/api/"):
        longer = {"options": body["options"] | {"num_predict": 200}}
    else:
        longer = {"max_output_tokens" if route == "/v1/responses" else "max_tokens": 200}
    with connect(url) as connection:
        connection.request("POST", route, json.dumps(body | longer))
        if body["stream"]:
            with connection.getresponse() as response:
                assert response.status == 200
                response.read(draw.choice([0, 1, 1500]))


def is_idle(url):
    now = figures(url)
    return now["requests_waiting"] == now["requests_running"] == now["cache_held_bytes"] == 0


def assert_no_faults(totals):
    """Nothing has failed, although requests were cancelled and prompts were reused."""
    assert not [name for name in totals if 'status="5' in name or "failed" in name]
    assert totals['requests_total{outcome="cancelled"}'] > 0 and totals["cached_tokens_total"] > 0
