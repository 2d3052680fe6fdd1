"""The dispatcher: keys, precedence, operators, libraries. It knows nothing of numpy."""
