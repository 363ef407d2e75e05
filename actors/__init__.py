"""The runtime on Ray: session actors, runners, placement and recovery."""
