"""Runs plans on back ends: the executor, pipelines, and users' own layers."""
