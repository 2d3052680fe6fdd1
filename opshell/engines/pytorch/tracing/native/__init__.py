"""The hook in C++, which is compiled against the user's PyTorch on first use. No argument crosses into Python."""
