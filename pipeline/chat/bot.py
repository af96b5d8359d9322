"""A trained model that replies to messages and continues texts. It keeps no state between calls."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from model.checkpoint import CONFIG_FILE, Checkpoint
from model.export.huggingface import is_huggingface_directory, load_huggingface
from model.inference.constraints import VocabularyConstraint
from model.inference.engine import InferenceEngine
from model.inference.generation import Generation
from model.inference.hypothesis import DecodingRequest
from model.inference.sampling import Sampling
from pipeline.chat.context import MAX_HISTORY_EXCHANGES, Prompt, PromptBudget, build_prompt
from pipeline.chat.names import Delexicalizer, NameMapping
from pipeline.chat.ranking import ReplyFilter
from pipeline.chat.retrieval import retrieve_statements
from pipeline.chat.roles import DEFAULT_ROLE, find_role, format_role, validate_role
from pipeline.chat.safety import CRISIS_REPLY, is_crisis_message
from pipeline.chat.truecasing import Truecaser
from pipeline.errors import PipelineError
from pipeline.runs import RUN_RECORD_FILE, find_run, read_run
from pipeline.workspace import Workspace
from vocab import WordList, normalize, read_wordlist, words
lazy from pipeline.store import splits

type ModelSource = Workspace | str | os.PathLike[str] | None

REPLY_SAMPLING = Sampling()
TEXT_SAMPLING = Sampling(temperature=0.8, top_p=0.95, best_of=1)
EXPORT_SAMPLING = Sampling(temperature=0.3, best_of=1)  # other runtimes do not rank, so they sample near the mode
MAX_REPLY_TOKENS = 100
MAX_TEXT_TOKENS = 200
MAX_SEARCHED_TURNS = 400  # older turns are excluded from retrieval
MAX_TURN_CHARS = 4000  # a longer turn is left-truncated
MAX_CHARS_PER_TOKEN = 16


class Bot:
    """`Bot.load()` returns the workspace's last finished model.

    Replies are constrained to `wordlist`, by default the list that the model was trained with, if any.
    """

    def __init__(self, checkpoint: Checkpoint, name: str, wordlist: WordList | None = None) -> None:
        self.checkpoint = checkpoint
        self.name = name
        self.tokenizer = checkpoint.tokenizer
        self.engine = InferenceEngine(checkpoint.model)
        self.roles = tuple(dict.fromkeys((DEFAULT_ROLE, *checkpoint.roles)))
        self.allowed_words = wordlist.forms if wordlist else checkpoint.forms
        self._constraint = None if self.allowed_words is None else VocabularyConstraint(self.allowed_words, words)
        training_wordlist = WordList.loads(checkpoint.wordlist) if checkpoint.wordlist else None
        self._truecaser = Truecaser(training_wordlist) if training_wordlist else None
        self._delexicalizer = Delexicalizer(training_wordlist, self.tokenizer) if training_wordlist else None

    @classmethod
    def load(cls, source: ModelSource = None, run: str | None = None, wordlist: Path | str | None = None) -> Bot:
        """`source` is a workspace, in which `run` names a run, or the directory of a run, a checkpoint or an export.

        Replies are constrained to the `wordlist` file. Without one, a word-list model that is loaded from a workspace
        is constrained to the workspace's current list.
        """
        workspace = source if isinstance(source, Workspace) else Workspace(source)
        allowed = read_wordlist(wordlist) if wordlist else None
        if run is None and (workspace.root / CONFIG_FILE).is_file():
            load_checkpoint = load_huggingface if is_huggingface_directory(workspace.root) else Checkpoint.load
            return cls(load_checkpoint(workspace.root), workspace.root.resolve().name, allowed)
        is_run_directory = run is None and (workspace.root / RUN_RECORD_FILE).is_file()
        record = read_run(workspace.root) if is_run_directory else find_run(workspace, run)
        checkpoint = Checkpoint.load(record.checkpoint)
        if allowed is None and checkpoint.forms is not None and workspace.database.exists():
            allowed = splits.wordlist(workspace)
        return cls(checkpoint, record.name, allowed)

    def __str__(self) -> str:
        checkpoint = self.checkpoint
        return (
            f"Run {self.name}: stage {checkpoint.stage}, step {checkpoint.step}, "
            f"validation loss {checkpoint.val_loss:.3f}"
        )

    @property
    def is_chat_model(self) -> bool:
        """False for a model that has had no SFT, which can only continue texts."""
        return self.checkpoint.is_chat_model

    def require_chat(self) -> None:
        if not self.is_chat_model:
            raise PipelineError(
                f"Run {self.name} is only pretrained, so it continues text and cannot chat. Use `pipeline complete`.\n"
                "For a chat model, run `pipeline train` to its end with dialogues in the workspace."
            )

    def respond(
        self,
        messages: Iterable[Mapping[str, str]],
        sampling: Sampling = REPLY_SAMPLING,
        max_tokens: int = MAX_REPLY_TOKENS,
        *,
        role: str | None = None,
    ) -> Generation:
        """The reply to OpenAI-style messages, each with a `role` and a `content`. `role` is the bot's default role."""
        system_messages: list[str] = []
        turn_parts: list[list[str]] = []
        for message in messages:
            speaker = message["role"]
            if speaker in ("system", "developer"):
                system_messages.append(message["content"])
            elif speaker not in ("user", "assistant"):
                raise PipelineError(f"A message's role must be system, user or assistant, not {speaker!r}.")
            elif (speaker == "user") == (len(turn_parts) % 2 == 0):
                turn_parts.append([message["content"]])
            elif turn_parts:  # the same speaker again; the chat format has no bot turn before the user's first
                turn_parts[-1].append(message["content"])
        turns = [" ".join(parts) for parts in turn_parts]
        return self.reply(turns, sampling, max_tokens, system=" ".join(system_messages), role=role)

    def reply(
        self,
        turns: Sequence[str],
        sampling: Sampling = REPLY_SAMPLING,
        max_tokens: int = MAX_REPLY_TOKENS,
        *,
        notes: Sequence[str] = (),
        system: str = "",
        role: str | None = None,
        memory: bool = True,
        mask: bool = True,
    ) -> Generation:
        """The reply to `turns`, which alternate, and start and end with the user's.

        A role that `system` assigns overrides `role`. `memory` enables retrieval, and `mask` the word-list constraint.
        """
        turns = self.normalize_turns(turns)
        system = normalize(strip_surrogates(system[:MAX_TURN_CHARS]))
        is_crisis = is_crisis_message(turns[-1])
        names = self._map_names(turns, [system, *notes])
        if names:
            turns = list(map(names.delexicalize, turns))
            notes = list(map(names.delexicalize, notes))
            system = names.delexicalize(system)
        statements = self._retrieve_statements(turns, [system, *notes]) if memory else []
        prompt = self._assemble_prompt(turns, statements, system=system, role=role, memory=memory)
        request = DecodingRequest(
            tokenizer=self.tokenizer,
            prompt=prompt.ids,
            sampling=sampling,
            max_tokens=max_tokens,
            constraint=self._extend_constraint([*turns[::2], *notes, system]) if mask else None,
            is_reply=True,
        )
        generation = Generation(
            self.engine,
            request,
            is_undesirable=ReplyFilter(turns, statements, names.placeholders.values() if names else ()).rejects,
            postprocess=names.relexicalize if names else str,
            is_prompt_truncated=prompt.is_truncated,
        )
        if is_crisis:
            generation.force_text(CRISIS_REPLY, self.tokenizer.encode(CRISIS_REPLY))
        return generation

    def reply_bare(
        self, turns: Sequence[str], seed: int | None = None, max_tokens: int = MAX_REPLY_TOKENS
    ) -> Generation:
        """One sample for the raw `turns`, as from an exported model: no retrieval, constraint or reranking."""
        budget = PromptBudget.from_context_length(self.engine.config.context, history_exchanges=None)
        request = DecodingRequest(
            tokenizer=self.tokenizer,
            prompt=build_prompt(self.tokenizer, turns, budget).ids,
            sampling=replace(EXPORT_SAMPLING, seed=seed),
            max_tokens=max_tokens,
            is_reply=True,
        )
        return Generation(self.engine, request)

    def complete(
        self, prompt: str = "", sampling: Sampling = TEXT_SAMPLING, max_tokens: int = MAX_TEXT_TOKENS
    ) -> Generation:
        """The continuation of `prompt`. A prompt longer than the context is left-truncated."""
        # A space belongs to the next token, so a prompt that ends in one is unlike any training text.
        prompt = strip_surrogates(prompt[-MAX_CHARS_PER_TOKEN * self.engine.config.context :]).rstrip(" ")
        request = DecodingRequest(
            tokenizer=self.tokenizer,
            prompt=[self.tokenizer.eos, *self.tokenizer.encode(prompt)],
            sampling=sampling,
            max_tokens=max_tokens,
            constraint=self._extend_constraint([prompt, *prompt.split()[-1:]]),
        )
        return Generation(self.engine, request)

    def encode_prompt(self, turns: Sequence[str]) -> list[int]:
        """The prompt that `reply` builds for `turns`, with names unchanged, for scoring a given reply."""
        turns = self.normalize_turns(turns)
        statements = self._retrieve_statements(turns, notes=())
        return self._assemble_prompt(turns, statements, system="", role=None, memory=True).ids

    def normalize_turns(self, turns: Sequence[str]) -> list[str]:
        """The turns as the model reads them. A word-list model gets the user's turns truecased."""
        self.require_chat()
        if len(turns) % 2 == 0:
            raise PipelineError("There is nothing to reply to: the last message must be the user's.")
        typed = [
            " ".join(strip_surrogates(turn[-MAX_TURN_CHARS:]).split()) for turn in turns[-MAX_SEARCHED_TURNS - 1 :]
        ]
        if self._truecaser is None:
            # Unfiltered training text keeps its own punctuation. The form that the model knows has fewer tokens.
            return [min(normalize(turn), turn, key=lambda text: len(self.tokenizer.encode(text))) for turn in typed]
        normalized = list(map(normalize, typed))
        normalized[::2] = map(self._truecaser.restore_case, normalized[::2])
        return normalized

    def _map_names(self, turns: Sequence[str], notes: Sequence[str]) -> NameMapping | None:
        if self._delexicalizer is None or not self.checkpoint.reads_history:
            return None
        return self._delexicalizer.map_names(turns, notes)

    def _retrieve_statements(self, turns: Sequence[str], notes: Sequence[str]) -> list[str]:
        return retrieve_statements(turns[-1], turns[:-1:2], notes) if self.checkpoint.reads_history else []

    def _assemble_prompt(
        self, turns: Sequence[str], statements: Sequence[str], *, system: str, role: str | None, memory: bool
    ) -> Prompt:
        role = validate_role(role, self.roles) if role else DEFAULT_ROLE
        context_length = self.engine.config.context
        if not self.checkpoint.reads_history:
            return build_prompt(self.tokenizer, turns, PromptBudget.from_context_length(context_length, 0))
        if assigned_role := find_role(system, self.roles):
            system = format_role(assigned_role)
        else:
            system = f"{format_role(role)} {system}".strip()
        if " ".join(statements) == system:
            statements = []
        limits_history = memory and self.checkpoint.forms is not None
        budget = PromptBudget.from_context_length(context_length, MAX_HISTORY_EXCHANGES if limits_history else None)
        return build_prompt(self.tokenizer, turns, budget, system, statements)

    def _extend_constraint(self, texts: Iterable[str]) -> VocabularyConstraint | None:
        """The word-list constraint, which also allows the words of `texts`."""
        if self._constraint is None:
            return None
        return self._constraint.with_words(word for text in texts for word in words(text))


def strip_surrogates(text: str) -> str:
    """`text` without lone surrogates, which undecodable input produces and no tokenizer or file accepts."""
    return text.encode("utf-8", "ignore").decode("utf-8")
