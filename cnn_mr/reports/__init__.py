"""What people take away from a run: layers' figures, the HTML page, CSV tables and TensorBoard files."""
