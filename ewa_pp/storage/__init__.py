"""State files, and the JSON form of what goes in them. docs/state-format.md defines both."""
