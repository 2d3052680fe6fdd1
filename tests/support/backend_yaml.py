"""Backend yaml files for tests: the samples, the forms in which people save them, and torchgen's verdict on them."""

import codecs
import functools
import json
import re
from pathlib import Path
from unittest import mock

import yaml

from opshell.core.catalogue import bundled
from opshell.core.files import TextFile
from opshell.tools.backend_yaml.lint import lint_text
from opshell.tools.backend_yaml.reader import parse_backend_yaml

SAMPLES = Path(__file__).parents[2] / "sample_yaml"
HEAD = "backend: XLA\ncpp_namespace: toy\n"


def _flow(text, **options):
    return yaml.safe_dump(yaml.safe_load(text), sort_keys=False, **options).encode()


FORMS = {
    "as-is": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "no-final-newline": lambda text: text.rstrip().encode(),
    "document-marks": lambda text: f"%YAML 1.1\n---\n{text}...\n".encode(),
    "comments": lambda text: text.replace("\n", "  # ünïcödé 🙂\n\n").encode(),
    "quotes": lambda text: re.sub(r"(?m)^( *- )([\w.]+)$", r'\1"\2"', text).encode(),
    "indented": lambda text: re.sub(r"(?m)^(?=.)", "  ", text).encode(),
    "dumped": _flow,
    "flow-lists": functools.partial(_flow, default_flow_style=None),
    "all-flow": functools.partial(_flow, default_flow_style=True),
    "json": lambda text: json.dumps(yaml.safe_load(text), indent=2).encode(),
}


def parse(text):
    return parse_backend_yaml(TextFile(text), "backend.yaml")


def problems(text, catalogue=None):
    """All but the reminders of memory and view ops, which nearly every small file gets."""
    found = lint_text(TextFile(text), "backend.yaml", catalogue or bundled(), strict=True)
    return [problem for problem in found if problem.code not in ("missing-memory-op", "missing-view-op")]


@functools.cache
def _torchgen_tables():
    import torchgen.gen

    folder = Path(torchgen.gen.__file__).parent / "packaged/ATen/native"
    parsed = torchgen.gen.parse_native_yaml(str(folder / "native_functions.yaml"), str(folder / "tags.yaml"))
    groups = {}
    for group in torchgen.gen.get_grouped_native_functions(parsed.native_functions):
        for function in group.functions() if hasattr(group, "functions") else [group]:
            groups[str(function.func.name)] = group
    return parsed, groups


def run_torchgen(path, folder):
    """Run gen_backend_stubs in this process. For speed it is shown only the groups that the file mentions."""
    from torchgen import gen_backend_stubs

    parsed, groups = _torchgen_tables()
    words = re.findall(r"[\w.]+", Path(path).read_text(errors="replace"))
    mentioned = list({id(groups[word]): groups[word] for word in words if word in groups}.values())
    # torchgen adds the file's key to its cached tables, and would refuse that key the next time.
    fresh = parsed._replace(backend_indices=dict(parsed.backend_indices))
    with mock.patch.multiple(
        gen_backend_stubs, parse_native_yaml=lambda *_: fresh, get_grouped_native_functions=lambda _: mentioned
    ):
        gen_backend_stubs.run(str(path), str(folder), dry_run=False)


def torchgen_accepts(path):
    try:
        run_torchgen(path, Path(path).parent / "generated")
    except Exception:
        return False
    return True
