"""Everything that parties say to each other: one module per protocol, one class per message."""
