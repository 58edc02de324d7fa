"""Which gear runs the next batch: budgets, measured latencies and the governor."""
