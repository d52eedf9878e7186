"""The state folder: an SQLite `store`, its `migrations`, and the `writer` that batches changes."""
