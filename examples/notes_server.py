"""A small MCP server, for the example in docs/mcp.md."""

from mcp.server.mcpserver import MCPServer

server, notes = MCPServer("notes"), []


@server.tool()
def search(word: str) -> list[str]:
    """Find the notes that hold a word."""
    return [note for note in notes if word in note]


@server.tool()
def add(note: str) -> str:
    """Keep a note."""
    notes.append(note)
    return "Kept."


if __name__ == "__main__":
    server.run()
