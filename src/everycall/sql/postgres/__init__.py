"""What PostgreSQL's functions, operators and casts mean, as templates of DuckDB's SQL. `{0}` is the first operand."""
