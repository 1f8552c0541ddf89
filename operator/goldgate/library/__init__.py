"""`goldgate.check` and `goldgate.run`, for Python and the commands alike."""
