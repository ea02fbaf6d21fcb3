"""The command line and Ray job submission."""
