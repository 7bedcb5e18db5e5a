"""The servers that tests share."""

from collections.abc import Iterator
from typing import Any

import pytest
from serving import EMBED, KEY, LLAMA, MAX_BODY_BYTES, RERANK, T5, Server, serving


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    models = ["-m", LLAMA, "--embedding-model", EMBED, "--rerank-model", RERANK, "--translation-model", T5]
    with serving(*models, "--max-body-bytes", str(MAX_BODY_BYTES)) as running:
        yield running


@pytest.fixture(scope="session")
def narrow() -> Iterator[Server]:
    """Has a key, room for one request, and a model that can go on for ever."""
    with serving("-m", T5, "--max-requests", "1", key=KEY) as running:
        yield running


@pytest.fixture(scope="session")
def client(server: Server) -> Any:
    return server.client()
