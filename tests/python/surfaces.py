"""The four ways to give reprise options. Each returns every choice's tokens, or the message of a refusal."""

import ctypes
import json
import subprocess
from pathlib import Path

import reprise
from conftest import REPRISE, TINY
from wire import call

PROMPT = "the the the and it and it"
MESSAGES = [{"role": "user", "content": PROMPT}]


class Server:
    def __init__(self, url):
        self.url = url

    def generate(self, options):
        return self._post("/v1/completions", {"prompt": PROMPT} | options)

    def chat(self, options):
        return self._post("/v1/chat/completions", {"messages": MESSAGES} | options)

    def _post(self, route, body):
        status, text = call(self.url, route, body | {"return_token_ids": True})
        reply = json.loads(text)
        return [choice["token_ids"] for choice in reply["choices"]] if status == 200 else reply["error"]["message"]


class Python:
    def __init__(self, template):
        self.model = reprise.Model(TINY, threads=1, chat_template=template)

    def generate(self, options):
        return self._ask(self.model.generate, PROMPT, options)

    def chat(self, options):
        return self._ask(self.model.chat, MESSAGES, options)

    def _ask(self, method, prompt, options):
        try:
            return [choice.tokens for choice in method(prompt, **options).choices]
        except reprise.InvalidArgumentError as error:
            return str(error)


class C:
    def __init__(self, template):
        # Cargo builds the library beside the binary.
        (path,) = (it for it in Path(REPRISE).parent.glob("*libreprise.*") if it.suffix in (".so", ".dylib", ".dll"))
        self.library = ctypes.CDLL(str(path))
        self.library.reprise_last_error.restype = ctypes.c_char_p
        model, self.engine = ctypes.c_void_p(), ctypes.c_void_p()
        options = json.dumps({"threads": 1, "chat_template": template}).encode()
        assert self.library.reprise_model_load(TINY.encode(), options, None, None, None, ctypes.byref(model)) == 0
        assert self.library.reprise_engine_new(model, None, ctypes.byref(self.engine)) == 0
        self.library.reprise_model_free(model)

    def generate(self, options):
        return self._ask(self.library.reprise_engine_complete, {"prompt": PROMPT} | options)

    def chat(self, options):
        return self._ask(self.library.reprise_engine_chat, {"messages": MESSAGES} | options)

    def close(self):
        self.library.reprise_engine_free(self.engine)

    def _ask(self, function, request):
        text = ctypes.c_char_p()
        if function(self.engine, json.dumps(request).encode(), None, None, None, ctypes.byref(text)):
            return self.library.reprise_last_error().decode()
        answer = json.loads(text.value)
        self.library.reprise_free(text)
        return [choice["tokens"] for choice in answer.get("choices", [answer])]


class CommandLine:
    def generate(self, options):
        flags = [f"{flag(name)}{word}" for name, value in options.items() for word in self._words(value)]
        command = [REPRISE, "run", TINY, PROMPT, "--raw", "--json", "--threads=1", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            return done.stderr.strip().removeprefix("error: ").removesuffix("; see --help")
        return [json.loads(done.stdout)["tokens"]]

    @staticmethod
    def _words(value):
        """What follows the flag, each time that it is given."""
        if isinstance(value, dict):
            return [f"={token}={'-inf' if bias is False else bias}" for token, bias in value.items()]
        if isinstance(value, list):
            return [f"={item}" for item in value]
        return [""] if value is True else [f"={value}"]


def flag(option):
    own = {"repeat_last_n": "penalty-window", "dry_sequence_breakers": "dry-breaker", "stop_token_ids": "stop-token-id"}
    return "--" + own.get(option, option.replace("_", "-"))
