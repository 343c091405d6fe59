"""The TPU API's resource paths."""


def location(project: str, zone: str) -> str:
    return f"projects/{project}/locations/{zone}"


def node(project: str, zone: str, name: str) -> str:
    return f"{location(project, zone)}/nodes/{name}"
