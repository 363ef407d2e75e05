"""The same Turn on other runtimes. These modules run in the peers' own environment, not in ours."""
