"""Runs a command in the test's own process."""

from typer.testing import CliRunner

from phasegate_cli.main import app


def phasegate(*arguments, stdin=None, **options):
    words = list(map(str, arguments))
    return CliRunner().invoke(app, words, input=stdin, catch_exceptions=False, **options)
