"""The size and variety of the starter, and random samples of them to read.

python -m benchmarks.starter_corpus [--sample SEED]
"""

import argparse
import random
import tempfile
from collections import Counter

from model.chat_format import Dialogue, encode_dialogue
from model.tokenizer import Tokenizer
from pipeline import Workspace, add_starter
from pipeline.corpus.slots import Slots
from pipeline.readers.scenes import read_scenes
from pipeline.starter import iter_starter_responses
from pipeline.store import splits
from prompts import Prompts
from vocab import bundled, words

SPLITS = ("train", "val")


def extract_four_grams(turns: tuple[str, ...]) -> set[str]:
    lines = [words(turn) for turn in turns]
    return {" ".join(line[i : i + 4]) for line in lines for i in range(len(line) - 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, metavar="SEED", help="print 100 dialogues and 200 sentences instead")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(directory)
        status = add_starter(workspace)
        dialogues = [turns for split in SPLITS for turns in splits.iter_dialogues(workspace, split)]
        sentences = [text for split in SPLITS for text in splits.iter_sentences(workspace, split)]
        template_dialogues = [
            " ".join(turns) for split in SPLITS for turns in splits.iter_template_dialogues(workspace, split)
        ]
    if args.sample is not None:
        rng = random.Random(args.sample)
        print("\n".join(f"{n} {' / '.join(turns)}" for n, turns in enumerate(rng.sample(dialogues, 100), 1)))
        print("\n".join(f"{n} {text}" for n, text in enumerate(rng.sample(sentences, 200), 1)))
        return

    tokenizer = Tokenizer.train((turn for turns in dialogues for turn in turns), 5000)
    tokens = sum(len(encode_dialogue(tokenizer, Dialogue(turns))[0]) for turns in dialogues)
    print(f"dialogues: {len(dialogues):,} kept {status.kept['dialogues']}, {tokens:,} tokens")
    print(f"           {status.dialogues_rejected:,} lost {status.lost['dialogues']}")
    print(f"exchanges: {sum(map(len, dialogues)) // 2:,} kept")
    print(f"templates: {status.templates:,} kept, lost {status.lost['templates']}")
    print(f"expanded:  {status.sentences:,} sentences, {status.template_dialogues:,} dialogues")
    print(status.variety)
    planned = {
        line.split("|")[1] for r in iter_starter_responses("dialogues") for line in r.prompt.splitlines() if "|" in line
    }
    scenes = {scene.topic for scene in read_scenes(Prompts().scenes_path)}
    print(f"scenes in the answered plans: {len(scenes & planned)} of {len(scenes)}")
    common = Counter(phrase for turns in dialogues for phrase in extract_four_grams(turns)).most_common(5)
    print("commonest four-word phrases:", ", ".join(f"{phrase} {n / len(dialogues):.1%}" for phrase, n in common))
    slots, used = Slots(bundled()), set(words("\n".join(sentences + template_dialogues)))
    entries = [entry for entries in slots.entries.values() for entry in entries]
    used_entry_count = sum(any(used.issuperset(words(form)) for form in entry.values()) for entry in entries)
    print(f"slot entries whose words are in an expansion: {used_entry_count:,} of {len(entries):,}")


if __name__ == "__main__":
    main()
