"""Reading a store while others write to it: snapshots, content and indexes."""
