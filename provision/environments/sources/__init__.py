"""The files in which a project states its packages, each kind read into `Requirements` or a `ProjectLock`."""
