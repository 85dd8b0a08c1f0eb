"""Divides a network's layers into stages that work at the same time, inside one mapper."""
