"""What opshell does, as functions of an engine that return records. The faces only parse and draw."""
