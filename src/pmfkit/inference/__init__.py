"""The ways to fit. Each is a run with a `step` and a `result`, which `training.train` drives."""
