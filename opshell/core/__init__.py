"""What every other package shares: schemas, keys, precedence, the catalogue, records and files."""
