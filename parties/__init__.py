"""What each role computes. A role is a function of its table, parameters and context."""
