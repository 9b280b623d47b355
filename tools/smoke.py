"""Runs a prompt with the installed Python package, on the model that is given."""

import sys

import reprise

messages = [{"role": "user", "content": "Hello"}]
answer = reprise.Model(sys.argv[1]).chat(messages, temperature=0, max_tokens=16)
print(answer.text or sys.exit("the answer is empty"))
