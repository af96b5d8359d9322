"""The data mixture: which text each training stage sees, in what proportions, and the validation sets."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from heapq import nlargest

from model.chat_format import Dialogue, encode_dialogue
from model.data.dataloader import Dataset
from model.data.datasets import DialogueDataset, SentenceDataset, TextDataset
from model.tokenizer import Tokenizer
from model.training.trainer import Stage
from pipeline.chat.names import Delexicalizer
from pipeline.chat.roles import DEFAULT_ROLE
from pipeline.errors import PipelineError
from pipeline.store import splits
from pipeline.training.augmentation import DialogueAugmenter, Turns
from pipeline.training.decontamination import load_evaluation_index
from pipeline.training.token_cache import TokenCache
from vocab import WordList

MIN_CORPUS_CHARS = 2000
MIN_SFT_DIALOGUES = 10
MIN_DIALOGUES_PER_ROLE = 10  # for a role to be offered in a chat
ORIGINAL_KINDS = ("dialogues", "passages")  # as opposed to expansions of templates
DIALOGUE_KINDS = ("dialogues", "template_dialogues")
# Fractions of the training tokens, while no kind reaches MAX_EPOCHS_PER_KIND.
TOKEN_FRACTIONS = {"original": 0.9, "template_dialogues": 0.09, "sentences": 0.01}
MAX_EPOCHS_PER_KIND = 5  # while another kind has epochs left
EXPANSION_WEIGHT = 1 / 16  # in the corpus size: the expansions of a template are nearly identical
SFT_FRACTION = 0.12
MAX_SFT_EPOCHS = 1
SINGLE_EXCHANGE_SFT_FRACTION = 0.6
MAX_MULTI_EXCHANGE_FRACTION = 0.05  # with fewer longer dialogues, a corpus consists of questions and answers
FALLBACK_VALIDATION_INTERVAL = 20
MIN_SPLITTABLE_TOKENS = 40
WINDOW_MULTIPLE = 32
# The cost of attention grows with the sequence length. So short dialogues pretrain in this window, unlike in SFT.
SHORT_WINDOW = 96
MAX_MEAN_TOKENS_FOR_SHORT_WINDOW = 80
WINDOW_SAMPLE_SIZE = 100  # the longest dialogues by characters, among which the longest by tokens is sought


def require_enough_text(summary: splits.CorpusSummary) -> None:
    char_count = sum(summary.char_counts.values())
    if char_count < MIN_CORPUS_CHARS:
        raise PipelineError(
            f"Too little text to train on: {char_count:,} characters. It takes at least {MIN_CORPUS_CHARS:,}, and "
            "about 200,000 (500 dialogues) to be of use.\n"
            "Add some with `pipeline generate --starter` or `pipeline import PATH`."
        )


def allocate_token_budget(token_counts: Mapping[str, int], budget: float) -> dict[str, float]:
    """Each kind's tokens out of `budget`: its fraction, plus what kinds that would repeat too often leave."""
    original_tokens = sum(count for kind, count in token_counts.items() if kind in ORIGINAL_KINDS)
    weights = {
        kind: TOKEN_FRACTIONS["original"] * count / original_tokens if kind in ORIGINAL_KINDS else TOKEN_FRACTIONS[kind]
        for kind, count in token_counts.items()
    }
    max_epochs = max(MAX_EPOCHS_PER_KIND, budget / sum(token_counts.values()))
    allocation: dict[str, float] = {}
    for kind in sorted(token_counts, key=lambda kind: token_counts[kind] / weights[kind]):  # the scarcest first
        remaining_weight = sum(weight for other_kind, weight in weights.items() if other_kind not in allocation)
        remaining_budget = budget - sum(allocation.values())
        allocation[kind] = min(max_epochs * token_counts[kind], remaining_budget * weights[kind] / remaining_weight)
    return allocation


class Mixture:
    """A workspace's text as datasets: `train` by kind, and `val`, which is never augmented."""

    def __init__(self, cache: TokenCache, tokenizer: Tokenizer, window: int, wordlist: WordList | None) -> None:
        self._cache = cache
        self._tokenizer = tokenizer
        self._window = window
        self._wordlist = wordlist
        self.roles: tuple[str, ...] = ()  # the bot's roles other than the default one, the most frequent first
        self.train: dict[str, Dataset] = {}
        val_by_kind: dict[str, Dataset] = {}
        for kind in (*ORIGINAL_KINDS, "template_dialogues", "sentences"):
            if cache.summary.text_counts[kind, "train"]:
                load_datasets = self._load_dialogues if kind in DIALOGUE_KINDS else self._load_texts
                self.train[kind], val = load_datasets(kind)
                if val:
                    val_by_kind[kind] = val
        self.val = [val_by_kind[kind] for kind in ORIGINAL_KINDS if kind in val_by_kind]
        self.val = self.val or list(val_by_kind.values())[:1]
        if not self.val:
            raise PipelineError("A single dialogue or sentence leaves none to validate on. Add more text.")
        self._dialogue_datasets = {kind: data for kind, data in self.train.items() if isinstance(data, DialogueDataset)}
        lengths = [len(turns) for dataset in self._dialogue_datasets.values() for turns in dataset.dialogues]
        self._has_sft_stage = len(lengths) >= MIN_SFT_DIALOGUES
        self.is_single_exchange = sum(length > 2 for length in lengths) < MAX_MULTI_EXCHANGE_FRACTION * len(lengths)

    @property
    def tokens(self) -> int:
        """The corpus size, with expansions weighted by `EXPANSION_WEIGHT`."""
        weights = {kind: 1 if kind in ORIGINAL_KINDS else EXPANSION_WEIGHT for kind in self.train}
        return round(sum(dataset.tokens * weights[kind] for kind, dataset in self.train.items()))

    def keep_fraction(self, fraction: float) -> None:
        """Reduce each kind of training text to `fraction` of its items. The validation sets do not change."""
        self.train = {kind: dataset.take_fraction(fraction) for kind, dataset in self.train.items()}
        self._dialogue_datasets = {kind: data for kind, data in self.train.items() if isinstance(data, DialogueDataset)}

    def allocate_tokens(self, budget: float) -> dict[str, float]:
        """Each kind's tokens in a pretraining stage of `budget` tokens."""
        return allocate_token_budget({kind: dataset.tokens for kind, dataset in self.train.items()}, budget)

    def build_stages(self, budget: int) -> list[Stage]:
        """Pretraining on everything with loss on both speakers, then SFT on the dialogues with loss on the replies."""
        token_counts = {kind: dataset.tokens for kind, dataset in self.train.items()}
        dialogue_counts = {kind: token_counts[kind] for kind in self._dialogue_datasets if self._has_sft_stage}
        dialogue_tokens = sum(dialogue_counts.values())
        sft_budget = min(SFT_FRACTION * budget, MAX_SFT_EPOCHS * dialogue_tokens)
        if self.is_single_exchange:  # a question follows from nothing, so predicting it teaches less
            dialogue_fraction = dialogue_tokens / sum(token_counts.values())
            sft_budget = max(sft_budget, SINGLE_EXCHANGE_SFT_FRACTION * budget * dialogue_fraction)
        allocation = self.allocate_tokens(budget - sft_budget)
        pretraining_datasets = self._get_pretraining_datasets()
        datasets = [(pretraining_datasets[kind], tokens) for kind, tokens in allocation.items()]
        stages = [Stage("pretrain", datasets, end_fraction=1 - sft_budget / budget)]
        if dialogue_counts:
            allocation = allocate_token_budget(dialogue_counts, sft_budget)
            datasets = [(self._dialogue_datasets[kind].replies(), tokens) for kind, tokens in allocation.items()]
            stages.append(Stage("sft", datasets))
        return stages

    def _get_pretraining_datasets(self) -> dict[str, Dataset]:
        dialogues = self._dialogue_datasets.get("dialogues")
        is_short = dialogues and dialogues.tokens <= MAX_MEAN_TOKENS_FOR_SHORT_WINDOW * len(dialogues)
        if not (is_short and self._has_sft_stage) or "passages" in self.train:
            return self.train
        return self.train | {
            kind: replace(dataset, window=min(dataset.window, SHORT_WINDOW))
            for kind, dataset in self._dialogue_datasets.items()
        }

    def _load_dialogues(self, kind: str) -> tuple[Dataset, Dataset | None]:
        workspace = self._cache.workspace
        roles: dict[Turns, str] = {}
        if kind == "dialogues":
            train_roles, val_roles = (dict(splits.iter_dialogues_with_roles(workspace, s)) for s in ("train", "val"))
            train = [turns for turns in train_roles if not load_evaluation_index().has_near_match(turns)]
            val = list(val_roles)
            roles = {turns: role for turns, role in (train_roles | val_roles).items() if role and role != DEFAULT_ROLE}
            role_counts = Counter(roles[turns] for turns in train if turns in roles)
            self.roles = tuple(role for role, count in role_counts.most_common() if count >= MIN_DIALOGUES_PER_ROLE)
        else:
            train = list(splits.iter_template_dialogues(workspace, "train"))
            val = list(splits.iter_template_dialogues(workspace, "val"))
        if not val:  # a small corpus can fall entirely into one split
            val = train[1::FALLBACK_VALIDATION_INTERVAL]
            del train[1::FALLBACK_VALIDATION_INTERVAL]
        window = self._choose_window(train + val)
        augmenter = DialogueAugmenter(
            wordlist=self._wordlist,
            is_template=kind != "dialogues",
            delexicalizer=Delexicalizer(self._wordlist, self._tokenizer) if self._wordlist else None,
            roles=roles,
        )
        return (
            DialogueDataset(train, self._tokenizer, window, replies_only=False, vary=augmenter),
            DialogueDataset(val, self._tokenizer, window, vary=augmenter.add_role),
        )

    def _choose_window(self, dialogues: list[Turns]) -> int:
        """The cost of attention grows with the sequence length, so short dialogues get short sequences."""
        longest = nlargest(WINDOW_SAMPLE_SIZE, dialogues, key=lambda turns: sum(map(len, turns)))
        max_tokens = max(len(encode_dialogue(self._tokenizer, Dialogue(turns)).ids) for turns in longest)
        return min(self._window, (max_tokens // WINDOW_MULTIPLE + 1) * WINDOW_MULTIPLE)

    def _load_texts(self, kind: str) -> tuple[Dataset, Dataset | None]:
        datasets = [
            TextDataset(
                self._cache.get_token_ids(self._tokenizer, kind, split), self._tokenizer, self._window, self._window
            )
            for split in ("train", "val")
            if self._cache.summary.text_counts[kind, split]
        ]
        train, val = datasets[0], datasets[1] if len(datasets) > 1 else None
        if val is None and train.tokens >= MIN_SPLITTABLE_TOKENS:
            train, val = train.split()
        if kind == "passages":
            return train, val
        return SentenceDataset(train.ids, self._tokenizer, min(self._window, SHORT_WINDOW)), val
