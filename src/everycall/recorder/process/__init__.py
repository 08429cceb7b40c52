"""What a process goes through: forks, children and SIGTERM."""
