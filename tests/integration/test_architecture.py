"""The direction of the imports between packages, and between the subpackages of `pipeline`."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT_PACKAGES = {"vocab", "prompts", "model", "pipeline", "benchmarks", "scripts", "tests"}
# A module or subpackage of `pipeline` imports only from those before it.
PIPELINE_LAYERS = [
    *("errors", "workspace", "network", "runs", "artifacts", "store", "readers", "corpus", "summary", "starter"),
    *("generation", "chat", "training", "evaluation", "export", "report", "server", "cli"),
]


def find_imports(path):
    """The dotted name of everything that the file imports."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


@pytest.mark.parametrize("package", ["vocab", "prompts", "model", "pipeline"])
def test_packages_import_in_one_direction(package):
    allowed = {"vocab", "prompts", "model", "pipeline"} if package == "pipeline" else {package}
    for path in (ROOT / package).rglob("*.py"):
        top_level_names = {name.split(".")[0] for name in find_imports(path)}
        assert top_level_names & PROJECT_PACKAGES <= allowed, path
        if "cli" not in path.relative_to(ROOT).parts:
            assert not top_level_names & {"rich", "typer"}, path


def test_pipeline_layers_import_in_one_direction():
    for path in (ROOT / "pipeline").rglob("*.py"):
        layer = path.relative_to(ROOT / "pipeline").parts[0].removesuffix(".py")
        if layer in ("__init__", "__main__", "cli"):
            continue
        imported_layers = {name.split(".")[1] for name in find_imports(path) if name.startswith("pipeline.")}
        assert imported_layers <= set(PIPELINE_LAYERS[: PIPELINE_LAYERS.index(layer) + 1]), path


def test_the_network_does_not_import_its_training_or_inference():
    for name in ("config", "gpt", "tokenizer", "checkpoint", "chat_format"):
        imports = find_imports(ROOT / "model" / f"{name}.py")
        assert not [name for name in imports if name.startswith(("model.training", "model.inference", "model.export"))]
