"""The scene and roles of each generated dialogue, recovered from the stored prompt of its request."""

import re
from collections.abc import Iterable, Sequence
lazy from difflib import SequenceMatcher

from pipeline.store.connection import Database, build_id_subquery
from pipeline.store.rows import Kind, Plan

# turn count|scene|user role, bot role|...
_BATCH_PLAN = re.compile(r"^(\d{1,4})\|([^|\n]+)\|([^|\n]*)", re.MULTILINE)
_SINGLE_PLAN = re.compile(
    r"dialogue of (\d{1,4}) turns between A, an? (.+?), and B, an? (.+?)\. The topic is (.+?)\.(?: A's style:|$)",
    re.MULTILINE,
)
# Identifies the single-dialogue prompt of format 1, which has a one-word mood before the user role.
_MOOD_BEFORE_ROLE_MARKER = "\nWhat happens: "


def parse_plans(prompt: str) -> list[Plan]:
    """The plans in the prompt of a dialogue request, in order."""
    if match := _SINGLE_PLAN.search(prompt):
        turn_count, user_role, bot_role, scene = match.groups()
        if _MOOD_BEFORE_ROLE_MARKER in prompt:
            user_role = user_role.partition(" ")[2]
        return [Plan(int(turn_count), scene, user_role, bot_role)]
    plans = []
    for turn_count, scene, roles in _BATCH_PLAN.findall(prompt):
        user_role, separator, bot_role = roles.rpartition(", ")
        plans.append(Plan(int(turn_count), scene, user_role or None, bot_role if separator else None))
    return plans


def align_plans(plans: Sequence[Plan], turn_counts: Sequence[int]) -> list[Plan | None]:
    """The plan of each dialogue: by index if there is one dialogue for each plan, otherwise by `turn_counts`.

    If at most half of the dialogues match, the generator ignored the turn counts and any match is a coincidence.
    """
    if len(plans) == len(turn_counts):
        return list(plans)
    aligned: list[Plan | None] = [None] * len(turn_counts)
    matcher = SequenceMatcher(a=[plan.turn_count for plan in plans], b=turn_counts, autojunk=False)
    for plan_index, dialogue_index, size in matcher.get_matching_blocks():
        aligned[dialogue_index : dialogue_index + size] = plans[plan_index : plan_index + size]
    is_reliable = aligned.count(None) < len(aligned) / 2
    return aligned if is_reliable else [None] * len(turn_counts)


def get_prompts(db: Database, request_ids: Iterable[int]) -> dict[int, str]:
    return dict(db.fetch_all(f"SELECT id, prompt FROM requests WHERE id IN {build_id_subquery(request_ids)}"))


def insert_plans(db: Database, plans_by_item_id: Iterable[tuple[int, Plan | None]]) -> None:
    rows = [(item_id, plan.scene, plan.user_role, plan.bot_role) for item_id, plan in plans_by_item_id if plan]
    db.append("plans", rows)


def backfill_plans(db: Database) -> None:
    """Fill the empty `plans` table of a format-1 store."""
    requests = db.fetch_all(
        """
        SELECT prompt, item_ids, turn_counts FROM requests JOIN (
            SELECT request, list(id ORDER BY id) AS item_ids,
                list(len(string_split(text, chr(10))) ORDER BY id) AS turn_counts
            FROM items WHERE kind = ? GROUP BY request
        ) ON id = request ORDER BY id
        """,
        Kind.DIALOGUE,
    )
    plans_by_item_id: list[tuple[int, Plan | None]] = []
    for prompt, item_ids, turn_counts in requests:
        plans_by_item_id += zip(item_ids, align_plans(parse_plans(prompt), turn_counts), strict=True)
    insert_plans(db, plans_by_item_id)


def prepare_plans(db: Database) -> None:
    """Call this before querying `plans`. It fills the temporary table of a read-only format-1 store."""
    if db.stored_format == 1 and not db.fetch_scalar("SELECT count(*) FROM plans"):
        backfill_plans(db)


def get_bot_roles(db: Database) -> dict[int, str]:
    """The known bot roles, by item ID."""
    prepare_plans(db)
    return dict(db.fetch_all("SELECT item, bot_role FROM plans WHERE bot_role IS NOT NULL"))
