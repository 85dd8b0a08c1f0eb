"""One file for each job: its records, its MRJob, and the function by which the driver runs it. Nodes import them."""
