"""llama-server and Ollama on free loopback ports, for comparing an export with its source."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx2

from tests.support.server import create_http_client

LLAMA_SERVER = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
OLLAMA = os.environ.get("OLLAMA") or shutil.which("ollama")
STARTUP_TIMEOUT_SECONDS = 60


@contextmanager
def run_llama_server(program, gguf_path):
    """Yield an HTTP client of llama-server, which logs to a file beside `gguf_path`."""
    port = _find_free_port()
    command = [program, "--model", gguf_path, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--jinja", "--threads", "1", "--parallel", "1"]
    with _run_server(command, port, "/health", gguf_path.with_suffix(".log")) as client:
        yield client


@contextmanager
def run_ollama(program, modelfile_path, model_name):
    """Yield an HTTP client of a private Ollama server, whose home is the directory of `modelfile_path`."""
    port = _find_free_port()
    home = modelfile_path.parent
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_NO_CLOUD": "1",
    }
    with _run_server([program, "serve"], port, "/api/version", home / "ollama.log", environment) as client:
        command = [program, "create", model_name, "--file", modelfile_path]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(f"ollama create failed:\n{result.stderr}")
        yield client


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _run_server(command, port, health_path, log_path, environment=None):
    with (
        log_path.open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as process,
        create_http_client(f"http://127.0.0.1:{port}") as client,
    ):
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not _is_healthy(client, health_path):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log_path.read_text(encoding='utf-8')[-2000:]}")
                time.sleep(0.05)
            yield client
        finally:
            client.close()
            process.terminate()  # not kill: Ollama has to end its runner process


def _is_healthy(client, path):
    with suppress(httpx2.TransportError):
        return client.get(path).is_success
    return False
