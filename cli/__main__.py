"""Runs the command line as `python -m readyup.cli`."""

from readyup.cli import run_program

run_program()
