"""A graph with its weights, and what can be done with one without training it: inference, compression, export."""
