"""Write the table of keys in docs/config.md from the model. With --check, only tell whether it is current."""

import re
import sys
from pathlib import Path

from provision.spec.model import Spec

page = Path(__file__).resolve().parents[1] / "docs/config.md"
rows = "".join(f"| `{key}` | {field.description} |\n" for key, field in Spec.model_fields.items())
text = re.sub(r"(?m)(^\| Key \| Meaning \|\n\|---\|---\|\n)(\|.*\n)*", lambda match: match[1] + rows, page.read_text())
if "--check" in sys.argv:
    sys.exit(text != page.read_text())
page.write_text(text)
