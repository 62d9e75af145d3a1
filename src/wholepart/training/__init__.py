"""The one training loop, with its budgets, optimisers and processes."""
