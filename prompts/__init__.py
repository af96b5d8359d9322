"""Prompt texts, scenes and slot classes, as data. Imports no other package of this project."""

from prompts.loader import PlanOption, PromptError, Prompts, list_editable_files, read_prompt_file
from prompts.slots import SlotClass, load_slot_classes

__all__ = [
    "PlanOption",
    "PromptError",
    "Prompts",
    "SlotClass",
    "list_editable_files",
    "load_slot_classes",
    "read_prompt_file",
]
