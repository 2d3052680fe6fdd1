"""Backend yaml files: reading, linting and editing them."""
