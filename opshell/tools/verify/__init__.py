"""`verify`: repeat each kernel call of a real run with a reference, and name the first op whose results differ."""
