"""What turns a case into a trajectory."""
