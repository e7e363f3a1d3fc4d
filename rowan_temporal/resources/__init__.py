"""Sources, views, snapshots, Markdown loaders and extensions."""
