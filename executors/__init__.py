"""Doing one piece of work: a model call, a tool call or a workflow step."""
