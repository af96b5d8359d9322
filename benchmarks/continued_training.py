"""`train --from` against a fresh run, after adding 10% more dialogues.

    python -m benchmarks.continued_training FILE --preset small

The runs have different tokenizers, so all are scored in bits per byte, on the replies of the whole validation split.
"""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.training_speed import VALIDATION_ROWS, load_dialogues
from model.checkpoint import Checkpoint
from model.data.datasets import DialogueDataset
from model.training.devices import choose_device
from model.training.validation import Validator
from pipeline.corpus.importer import import_files
from pipeline.runs import Run
from pipeline.store import splits
from pipeline.training.runner import train
from pipeline.workspace import Workspace

ADDED_DIALOGUE_INTERVAL = 11


def import_dialogues(workspace: Workspace, path: Path, dialogues: Sequence[tuple[str, ...]]) -> None:
    path.write_text("\n".join(json.dumps({"dialog": turns}) for turns in dialogues))
    import_files(workspace, [path])


def report_run(workspace: Workspace, run: Run, device: str) -> None:
    checkpoint = Checkpoint.load(run.checkpoint)
    dialogues = list(splits.iter_dialogues(workspace, "val"))
    dataset = DialogueDataset(dialogues, checkpoint.tokenizer, checkpoint.model.config.context)
    device_config = choose_device(device)
    model = checkpoint.model.to(device_config.device)
    _, bits_per_byte = Validator([dataset], dataset.tokens).evaluate(model.loss, device_config, VALIDATION_ROWS)
    print(
        f"{run.name}: {bits_per_byte:.4f} bits per byte, {run.tokens:,} tokens in {run.seconds:.1f} s, "
        f"learning rate {run.recipe['rate']:.2g}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="dialogues")
    parser.add_argument("--preset", default="small")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rates", type=float, nargs="*", default=[], help="to try besides the default")
    arguments = parser.parse_args()

    dialogues, _ = load_dialogues(arguments.file)
    added_dialogues = dialogues[::ADDED_DIALOGUE_INTERVAL]
    del dialogues[::ADDED_DIALOGUE_INTERVAL]
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory, "workspace"))
        import_dialogues(workspace, Path(directory, "initial.jsonl"), dialogues)
        parent = train(workspace, arguments.preset, device=arguments.device, name="parent")
        import_dialogues(workspace, Path(directory, "added.jsonl"), added_dialogues)
        report_run(workspace, parent, arguments.device)
        fresh_run = train(workspace, arguments.preset, device=arguments.device, name="fresh")
        report_run(workspace, fresh_run, arguments.device)
        for learning_rate in (None, *arguments.rates):
            run = train(workspace, from_run="parent", device=arguments.device, learning_rate=learning_rate)
            report_run(workspace, run, arguments.device)


if __name__ == "__main__":
    main()
