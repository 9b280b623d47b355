"""The schemas that Pydantic writes compile, and `jsonschema` takes the answers to them."""

import datetime
import decimal
import fractions
import ipaddress
import json
import pathlib
import re
import uuid
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import jsonschema
import openai
import pydantic
import pytest
from conftest import TINY, serving
from pydantic import BaseModel, Field

Colour = Literal["red", "green", "blue"]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]


class Tree(BaseModel):
    children: list["Tree"]


FIELDS: dict[str, Any] = {
    "any": Any,
    "bool": bool,
    "bytes": bytes,
    "base64": pydantic.Base64Str,
    "byte size": pydantic.ByteSize,
    "complex": complex,
    "date": datetime.date,
    "datetime": datetime.datetime,
    "time": datetime.time,
    "timedelta": datetime.timedelta,
    "decimal": decimal.Decimal,
    "money": Annotated[decimal.Decimal, Field(max_digits=7, decimal_places=2, ge=0)],
    "fraction": fractions.Fraction,
    "share": Annotated[float, Field(gt=0, le=1)],
    "even": Annotated[int, Field(multiple_of=2, lt=100)],
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "network": pydantic.IPvAnyNetwork,
    "json": pydantic.Json[list[int]],
    "path": pathlib.Path,
    "file": pydantic.FilePath,
    "regex": re.Pattern,
    "secret": pydantic.SecretStr,
    "slug": Annotated[str, Field(pattern=r"^[\w\-]+$", max_length=8)],
    "url": pydantic.HttpUrl,
    "uuid": uuid.UUID,
    "uuid4": pydantic.UUID4,
    "optional": int | None,
    "literal": Literal[1, "a"] | None,
    "list": Annotated[list[int], Field(min_length=1, max_length=3)],
    "tuple": tuple[int, str],
    "set of literals": set[Colour],
    "dict": dict[str, int],
    "dict by literal": dict[Colour, int],
    "dict by uuid": dict[uuid.UUID, bool],
    "dict by pattern": dict[Annotated[str, Field(pattern="^x")], bool],
    "tagged union": Annotated[Cat | Dog, Field(discriminator="kind")],
    "recursive": Tree,
}


@pytest.fixture(scope="module")
def client() -> Iterator[openai.OpenAI]:
    with serving(TINY, "--threads", "1") as (url, _):
        yield openai.OpenAI(base_url=f"{url}/v1", api_key="none")


def answer(client: openai.OpenAI, schema: dict[str, Any], seed: int) -> Any:
    """The model is random, so it is pushed to close what it opens."""
    vocabulary = json.loads(pathlib.Path(TINY, "tokenizer.json").read_bytes())["model"]["vocab"]
    bias = {str(vocabulary[text]): push for text, push in {'"': 40, "}": 30, "]": 30, ":": 20, "@": 20}.items()}
    completion = client.completions.create(
        model="llama", prompt="x", max_tokens=1500, seed=seed, logit_bias=bias, extra_body={"json_schema": schema}
    )
    return json.loads(completion.choices[0].text)


@pytest.mark.parametrize("name", FIELDS)
def test_an_answer_is_valid(client: openai.OpenAI, name: str) -> None:
    model = pydantic.create_model("Answer", __config__={"extra": "forbid"}, value=(FIELDS[name], ...))
    schema = model.model_json_schema()
    for seed in range(3):
        jsonschema.validate(answer(client, schema, seed), schema)


def test_a_set_of_any_strings_is_refused_by_name(client: openai.OpenAI) -> None:
    schema = pydantic.create_model("Answer", tags=(set[str], ...)).model_json_schema()
    with pytest.raises(openai.BadRequestError, match="at /properties/tags/uniqueItems: "):
        answer(client, schema, 0)
