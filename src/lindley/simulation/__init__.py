"""Run simulators: seeds, batches and failures."""
