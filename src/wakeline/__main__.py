"""Lets `python -m wakeline` stand in for the command."""

from wakeline.services.cli.main import main

main()
