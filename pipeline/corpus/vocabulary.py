"""Changes to the word list of a workspace. The stored text is filtered again, at no cost."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
lazy from difflib import get_close_matches

from pipeline.corpus import ingestion, oxford
from pipeline.corpus.slots import Slots
from pipeline.errors import PipelineError
from pipeline.store import items, statistics, vocabulary
from pipeline.store.connection import Database, open_read_only, open_transaction
from pipeline.store.rows import Revocation
from pipeline.workspace import Workspace, list_paths
from vocab import WordList, bundled, forms_of, read_wordlist, select_headwords


@dataclass(frozen=True)
class ListChange:
    """`before` and `after` count the accepted dialogues, templates, sentences and passages."""

    headwords: int
    added: list[str]  # forms
    removed: list[str]
    before: dict[str, int]
    after: dict[str, int]


def approve(workspace: Workspace, approved: Iterable[str]) -> ListChange:
    """Add words, each with its forms. Approvals persist across `use_wordlist`."""
    words = _list_words(approved)
    for word in words:
        forms_of(word)  # rejects an invalid word before the workspace is created
    with open_transaction(workspace) as db:
        base = _get_base_wordlist(db)
        vocabulary.add_approvals(db, words)
        revoked_words = vocabulary.get_revoked_words(db).intersection(words)
        vocabulary.upsert_revocations(db, [Revocation(word, False, time.time()) for word in revoked_words])
        return _apply_wordlist(db, base, incremental=True)


def revoke_approvals(workspace: Workspace, words: Iterable[str]) -> ListChange:
    """Undo `approve`. Any form of an approved word identifies it. A word that the base list has remains valid."""
    with open_transaction(workspace) as db:
        base = _get_base_wordlist(db)
        approvals = vocabulary.get_approvals(db)
        revoked_words = {approval for word in _list_words(words) for approval in _find_approvals(word, approvals)}
        vocabulary.delete_approvals(db, sorted(revoked_words))
        vocabulary.upsert_revocations(db, [Revocation(word, True, time.time()) for word in revoked_words])
        return _apply_wordlist(db, base)


def merge_approvals(db: Database, approvals: Iterable[str], revocations: Iterable[Revocation]) -> None:
    """Apply the approvals and revocations of a backup. The latest decision on each word wins."""
    latest = {record.word: record for record in vocabulary.get_revocations(db)}
    for record in revocations:
        if record.word not in latest or record.updated_at > latest[record.word].updated_at:
            latest[record.word] = record
    vocabulary.upsert_revocations(db, list(latest.values()))
    current = set(vocabulary.get_approvals(db))
    merged = current.union(approvals) - vocabulary.get_revoked_words(db)
    if merged == current:
        return
    base = _get_base_wordlist(db)
    vocabulary.delete_approvals(db, sorted(current - merged))
    vocabulary.add_approvals(db, sorted(merged - current))
    _apply_wordlist(db, base, incremental=True)


def find_unseen_words(workspace: Workspace, words: Iterable[str]) -> dict[str, str | None]:
    """Those of `words` that are neither in the word list nor in any filtered text: possibly typos.

    Each maps to the most similar out-of-vocabulary word of the workspace, or to None.
    """
    with open_read_only(workspace) as db:
        valid_forms = vocabulary.get_wordlist(db).forms
        oov_words = vocabulary.get_oov_words(db)
    suggestions = {}
    for word in _list_words(words):
        new_forms = forms_of(word) - valid_forms
        if new_forms and new_forms.isdisjoint(oov_words):
            suggestions[word] = next(iter(get_close_matches(word.lower(), oov_words, n=1)), None)
    return suggestions


def use_wordlist(
    workspace: Workspace,
    paths: Sequence[Path | str] | Path | str,
    level: str | None = None,
    progress: Callable[[float], None] = lambda _: None,
    *,
    top: int | None = None,
    strict: bool = False,
) -> ListChange:
    """Replace the word list by that of `paths`. Empty `paths` select the bundled list.

    "oxford-3000" or "oxford-5000" as a path downloads that list. `read_wordlist` describes `level`, `top` and `strict`.
    `progress` receives the fraction of the items that have been filtered again.
    """
    files = [file for path in list_paths(paths) for file in oxford.resolve_wordlist_path(workspace, path)]
    if files or level:
        base = read_wordlist(files, level, top=top, strict=strict)
    else:
        base = select_headwords(bundled().headwords, top=top, strict=strict)
    with open_transaction(workspace) as db:
        return _apply_wordlist(db, base, progress=progress)


def _list_words(words: Iterable[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _find_approvals(word: str, approvals: Sequence[str]) -> list[str]:
    matches = [approval for approval in approvals if forms_of(approval) == forms_of(word)]
    if not matches:
        raise PipelineError(
            f"{word!r} is not an approved word, so nothing changed. Approved words: {', '.join(approvals) or 'none'}."
        )
    return matches


def _get_base_wordlist(db: Database) -> WordList:
    """The word list without the approvals."""
    if base := vocabulary.get_base_wordlist(db):
        return base
    # Format 1 stored only the list with its approvals, so the base list has to be inferred.
    current = vocabulary.get_wordlist(db)
    approvals = vocabulary.get_approvals(db)
    if not approvals:
        return current
    if bundled().with_words(approvals).forms == current.forms:
        return bundled()
    approved_headwords = WordList({}).with_words(approvals).headwords
    return current.with_headwords(
        {word: forms for word, forms in current.headwords.items() if word not in approved_headwords}
    )


def _apply_wordlist(
    db: Database, base: WordList, *, incremental: bool = False, progress: Callable[[float], None] = lambda _: None
) -> ListChange:
    """Store `base` plus the approvals, and refilter. If `incremental`, a list that only grew refilters fewer items."""
    old = vocabulary.get_wordlist(db)
    new = base.with_words(vocabulary.get_approvals(db))
    counts_before = statistics.count_accepted(db)
    vocabulary.set_base_wordlist(db, base)
    vocabulary.set_wordlist(db, new)
    if incremental and new.forms >= old.forms:
        item_ids = _find_affected_items(db, old, new)
    else:
        items.delete_all_expansions(db)
        item_ids = items.get_all_ids(db)
    completed_count = 0
    for batch in batched(item_ids, ingestion.BATCH_SIZE, strict=False):
        ingestion.refilter_items(db, batch)
        completed_count += len(batch)
        progress(completed_count / len(item_ids))
    return ListChange(
        headwords=len(new.headwords),
        added=sorted(new.forms - old.forms),
        removed=sorted(old.forms - new.forms),
        before=counts_before,
        after=statistics.count_accepted(db),
    )


def _find_affected_items(db: Database, old: WordList, new: WordList) -> list[int]:
    """The items to refilter after the list grew. A changed slot class affects every template."""
    item_ids = set(items.get_ids_affected_by_words(db, new.forms - old.forms))
    if Slots(old).entries != Slots(new).entries:
        items.delete_all_expansions(db)
        item_ids.update(items.get_template_ids(db))
    return sorted(item_ids)
