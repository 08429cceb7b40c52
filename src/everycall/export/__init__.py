"""The record in other tools' formats. Everything here reads through the sql package."""
