"""The functions that `opshell` offers to Python programs. Each module is imported when its function is first used."""
