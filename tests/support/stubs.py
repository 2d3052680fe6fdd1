"""Running `opshell stubs`, and reading what it and torchgen generate."""

import re

import yaml

from opshell.cli import main


def write_yaml(folder, **fields):
    path = folder / "backend.yaml"
    path.write_text(yaml.safe_dump({"backend": "PrivateUse1", "cpp_namespace": "toy", **fields}))
    return path


def run_stubs(folder, *flags, **fields):
    """The exit code for a yaml of these fields. The output goes to `folder / "out"`."""
    return main(["stubs", "-s", str(write_yaml(folder, **fields)), "-o", str(folder / "out"), *map(str, flags)])


def declarations(header):
    return sorted(line.strip() for line in header.read_text().splitlines() if line.lstrip().startswith("static "))


def wrappers(source):
    """For each registered op: its function's result type, parameters and body."""
    text = source.read_text()
    functions = re.findall(r"^\s*(\S[^\n(]*?) (wrapper_\w+)\(([^\n]*)\) \{\n(.*?)^\}$", text, re.MULTILINE | re.DOTALL)
    by_name = {name: (result, parameters, body) for result, name, parameters, body in functions}
    return {op: by_name[name] for op, name in re.findall(r'm\.impl\("([^"]+)",\s*TORCH_FN\((\w+)\)\)', text)}
