"""Changing sealed files: merging, expiry and erasure. All of it loads with the recorder; `upkeep` is the way in."""
