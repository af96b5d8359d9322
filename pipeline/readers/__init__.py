"""Reads a user's files as dialogues and passages."""

from pipeline.readers.discovery import discover_files, find_files
from pipeline.readers.dispatch import read_file
from pipeline.readers.records import Kind, Record, Skipped

__all__ = ["Kind", "Record", "Skipped", "discover_files", "find_files", "read_file"]
