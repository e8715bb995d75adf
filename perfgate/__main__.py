"""Lets `python -m perfgate` start the command."""

from perfgate.cli.app import main

main()
