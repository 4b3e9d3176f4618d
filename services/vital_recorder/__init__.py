"""The recorder: bus topics into episode files."""
