"""Control flow, sequences and optionals, where their course is known."""
