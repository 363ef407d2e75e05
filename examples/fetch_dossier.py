"""Lists the dossiers that research_dossier.py has made, and downloads the last. It remembers nothing between runs."""

import sys
from pathlib import Path

from agentruntime import AgentRuntimeError, Client


def dossiers(client):
    """Those of the latest hundred Sessions, from each Session's artifact index."""
    for session in reversed(client.list_sessions(agent="dossier").sessions):
        page = client.list_session_artifacts(session.id)
        while True:
            yield from (artifact for artifact in page.artifacts if artifact.media_type == "text/markdown")
            if not page.truncated:
                break
            page = client.list_session_artifacts(session.id, after=page.artifacts[-1].id)


try:
    with Client.from_env() as client:
        found = list(dossiers(client))
        for artifact in found:
            print(artifact.id, artifact.size_bytes, "bytes")
        if not found:
            sys.exit("There is no dossier yet. Ask for one in the console, or with `agentruntime ask`.")
        saved = Path(f"{found[-1].id}.md")
        saved.write_bytes(client.read_artifact(found[-1].id))
        print("Saved", saved)
except AgentRuntimeError as error:
    sys.exit(str(error))
