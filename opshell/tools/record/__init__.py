"""`record`: keep the distinct calls of a real run as samples, for `check`, `bench` and `coverage`."""
