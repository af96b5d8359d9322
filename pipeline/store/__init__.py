"""The DuckDB file of a workspace, and all the SQL."""
