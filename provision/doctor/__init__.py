"""`doctor`: diagnose a project and its slice, and fix what can be fixed."""
