"""Several hosts on one Linux machine, each with its own network link and disk, and clusters on them. It needs root."""
