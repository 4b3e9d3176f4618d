"""What the commands do: record, generate, train, evaluate, learn and report."""
