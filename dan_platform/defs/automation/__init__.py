"""What the daemon does by itself. dan.yaml says what each sensor and schedule may do."""
