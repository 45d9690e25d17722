"""The `lit-bert` command."""
