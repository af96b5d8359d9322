"""Format 1 to format 2, which only adds tables."""

from pathlib import Path

lazy from pipeline.store import plans
lazy from pipeline.store.connection import Database


def create_format_2_tables(db: Database, *, temporary: bool = False) -> None:
    """`temporary` tables let a read-only connection query a format-1 store without modifying it."""
    sql = Path(__file__).with_name("schema_v2.sql").read_text(encoding="utf-8")
    db.execute(sql.replace("CREATE TABLE", "CREATE TEMP TABLE") if temporary else sql)


def migrate_to_format_2(db: Database) -> None:
    create_format_2_tables(db)
    plans.backfill_plans(db)
    db.execute("UPDATE settings SET value = '2' WHERE name = 'format'")
