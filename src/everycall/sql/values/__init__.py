"""Value columns: load only the values that a query needs, and keep unknowns apart from NULL.

A value travels through joins, CTEs and unions as a short `handles` text. A SELECT that looks inside one first asks
which handles pass its ordinary filters (`scope`), loads those into a temporary table (`staging`), and then computes
on their JSON (`expressions`). What is only printed is loaded last, row by row of the answer.
"""
