"""The way into a store and on to a server: journal, sealing and upload. None of it needs a recording."""
