# Every server that compose can start. One whose profile is off shows as down, and raises no alert.
- targets: ["server:8000", "gpu:8000", "replica-1:8000", "replica-2:8000"]
