"""What crosses the wire and what protects it. This package knows no learning."""
