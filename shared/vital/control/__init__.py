"""Planning, retargeting, the safety supervisor and the rollout loop."""
