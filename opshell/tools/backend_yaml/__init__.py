"""Backend yaml files: reading, linting and editing them, and the C++ stubs and coverage that follow from them."""
