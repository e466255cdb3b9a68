"""State files, and the JSON form of what goes in them. docs/cli.md defines both."""
