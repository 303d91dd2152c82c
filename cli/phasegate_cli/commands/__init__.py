"""The commands' options and help.

Every run loads all of these, so they import only Typer and `options/`. A command imports its
module of `actions/` when it is called.
"""
