"""The server: ownership and workflow in PostgreSQL, evidence in S3, and rebuildable tables in ClickHouse."""
