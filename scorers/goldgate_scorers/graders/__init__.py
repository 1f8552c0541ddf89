"""The built-in graders, and the base class for writing one."""
