"""A session's backend, as the yaml export wants it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opshell.shell.commands.load_yaml import loaded_for, surviving_claims, yaml_catalogue
from opshell.tools.export.backend_yaml import LoadedYaml, Subject, export_yaml

if TYPE_CHECKING:
    from opshell.engines.protocol import Backend
    from opshell.shell.workspace.state import Workspace


def subject_of(workspace: Workspace, backend: Backend) -> Subject:
    main, custom = (
        LoadedYaml(file.doc, surviving_claims(workspace, backend, file), file.served) if file else None
        for file in loaded_for(workspace, backend)
    )
    return Subject(backend, yaml_catalogue(workspace), main, custom)


def yaml_text(workspace: Workspace, backend: Backend | None = None) -> str:
    """The backend yaml as `export` would write it now. It changes nothing, and prints nothing."""
    return export_yaml(workspace.engine, subject_of(workspace, backend or workspace.require_backend())).main.text
