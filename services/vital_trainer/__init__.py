"""The trainer: jobs, the workspace API and the Ray head."""
