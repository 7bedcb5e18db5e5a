"""Starting `headwise serve` and talking to it.

Needs `pytest` and `openai`. `HEADWISE_BIN` names the binary; the default is the dev build.
"""

import http.client
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai

ROOT = Path(__file__).resolve().parents[2]
BINARY = str(Path(os.environ.get("HEADWISE_BIN", ROOT / "target/debug/headwise")).resolve())
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "HEADWISE_API_KEY"}
LLAMA, EMBED, RERANK, T5 = (f"weights/{name}" for name in ["llama", "bert-embed", "bert-rerank", "t5"])
KEY = "test-key"
MAX_BODY_BYTES = 200_000
# T5 has no last position, so this goes on until it is cancelled.
ENDLESS = {"max_tokens": 100_000, "min_new_tokens": 100_000}
USER = [{"role": "user", "content": "Rain."}]


def golden(model: str, index: int = 0) -> Any:
    return json.loads((ROOT / model / "golden.json").read_text(encoding="utf-8"))["cases"][index]


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


@dataclass
class Server:
    process: "subprocess.Popen[str]"
    port: int
    key: str | None

    def client(self, key: str = KEY) -> Any:
        direct = openai.DefaultHttpxClient(trust_env=False)
        url = f"http://127.0.0.1:{self.port}/v1"
        return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=120, http_client=direct)

    def send(self, path: str, body: Any = None, **headers: str) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        usual = {"Content-Type": "application/json"}
        if self.key:
            usual["Authorization"] = f"Bearer {self.key}"
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, usual | given)
        return connection

    def ask(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        with closing(self.send(path, body, **headers)) as connection:
            response = connection.getresponse()
            is_json = response.getheader("Content-Type") == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def metric(self, name: str) -> float:
        lines = self.ask("/metrics")[1].splitlines()
        return float(dict(line.rsplit(" ", 1) for line in lines if line[0] != "#")[f"headwise_{name}"])

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def serving(*arguments: str, key: str | None = None) -> Iterator[Server]:
    environment = ENVIRONMENT | ({"HEADWISE_API_KEY": key} if key else {})
    command = [BINARY, "serve", "--port", "0", "--precision", "f32", *arguments]
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            log = ""
            while "listening on http://127.0.0.1:" not in log:
                line = process.stderr.readline()
                assert line, log
                log += line
            yield Server(process, int(log.rsplit(":", 1)[1]), key)
        finally:
            process.kill()
        assert "panicked" not in process.stderr.read()
