"""The Python API of plainchat: the same functions that the commands call.

The imports are lazy, so that a command loads only the libraries that it uses.
"""

lazy from model.checkpoint import Checkpoint
lazy from model.config import PRESETS, Config
lazy from model.data.datasets import DialogueDataset, TextDataset
lazy from model.errors import ModelError
lazy from model.gpt import GPT
lazy from model.inference.generation import Generation
lazy from model.inference.sampling import Sampling
lazy from model.tokenizer import Tokenizer
lazy from model.training.recipe import Recipe
lazy from model.training.state import Step
lazy from model.training.trainer import Result, Trainer
lazy from pipeline.chat.bot import Bot
lazy from pipeline.chat.session import Chat
lazy from pipeline.corpus.audit import audit_file, audit_vocab
lazy from pipeline.corpus.curation import drop_dialogues, list_dialogues, restore_dialogues
lazy from pipeline.corpus.importer import import_files, remove_import
lazy from pipeline.corpus.vocabulary import approve, find_unseen_words, revoke_approvals, use_wordlist
lazy from pipeline.errors import PipelineError
lazy from pipeline.evaluation.comparison import Comparison, compare
lazy from pipeline.evaluation.judge import Judge
lazy from pipeline.evaluation.runner import evaluate
lazy from pipeline.evaluation.scorecard import Scorecard
lazy from pipeline.export.dataset import export_data
lazy from pipeline.export.model import export_model
lazy from pipeline.generation.backup import Backup
lazy from pipeline.generation.endpoint import Endpoint
lazy from pipeline.generation.options import Order, Progress
lazy from pipeline.generation.preview import preview
lazy from pipeline.generation.runner import generate
lazy from pipeline.report.render import write_report
lazy from pipeline.runs import Run, find_run, list_runs
lazy from pipeline.starter import add_starter
lazy from pipeline.store.splits import wordlist
lazy from pipeline.summary import Status, status
lazy from pipeline.training.runner import train
lazy from pipeline.workspace import Workspace
lazy from prompts import PromptError
lazy from vocab import WordList, WordListError

__all__ = [
    "GPT",
    "PRESETS",
    "Backup",
    "Bot",
    "Chat",
    "Checkpoint",
    "Comparison",
    "Config",
    "DialogueDataset",
    "Endpoint",
    "Generation",
    "Judge",
    "ModelError",
    "Order",
    "PipelineError",
    "Progress",
    "PromptError",
    "Recipe",
    "Result",
    "Run",
    "Sampling",
    "Scorecard",
    "Status",
    "Step",
    "TextDataset",
    "Tokenizer",
    "Trainer",
    "WordList",
    "WordListError",
    "Workspace",
    "add_starter",
    "approve",
    "audit_file",
    "audit_vocab",
    "compare",
    "drop_dialogues",
    "evaluate",
    "export_data",
    "export_model",
    "find_run",
    "find_unseen_words",
    "generate",
    "import_files",
    "list_dialogues",
    "list_runs",
    "preview",
    "remove_import",
    "restore_dialogues",
    "revoke_approvals",
    "status",
    "train",
    "use_wordlist",
    "wordlist",
    "write_report",
]
