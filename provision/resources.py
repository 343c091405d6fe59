"""Where the collection and the templates are, in a wheel and in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_INSTALLED = (PACKAGE / "_data").is_dir()

COLLECTION = PACKAGE / "_data/ansible_collections/tpuvm/workers" if _INSTALLED else PACKAGE.parent / "playbooks"
TEMPLATES = PACKAGE / "_data/templates" if _INSTALLED else PACKAGE.parent / "templates"
ENVIRONMENTS = COLLECTION / "roles/environment/files/catalog"
AGENT_FILES = COLLECTION / "roles/python/files"  # These scripts and locks travel with the agent.
CHECK_SCRIPT = COLLECTION / "roles/environment/files/check.py"
CHECK_CACHE_SCRIPT = COLLECTION / "roles/environment/files/check_cache.py"


def render(template: str, **values: object) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    return templates.get_template(template).render(values)
