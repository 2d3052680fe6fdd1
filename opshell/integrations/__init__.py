"""opshell inside other tools: pytest and IPython."""
