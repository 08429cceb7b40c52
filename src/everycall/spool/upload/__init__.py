"""The client's side of a server: its messages, requests to it, and the shipping of a store's pending uploads."""
