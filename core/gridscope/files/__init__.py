"""What users store: checkpoints, recordings and trained policies."""
