"""Writes docs/api.md from crds/. With --check, fails if it is out of date."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parent.parent
Schema = dict[str, Any]


def type_of(schema: Schema) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    name = str(schema.get("format") or schema.get("type", "number or string"))
    if "maximum" in schema and schema["maximum"] < 2**31 - 1:
        return f"{schema['minimum']} to {schema['maximum']}"
    if "minimum" in schema:
        return f"{schema['minimum']} or more"
    if name == "array":
        return "list" + (f" of up to {schema['maxItems']}" if "maxItems" in schema else "")
    return name


def tables(path: str, schema: Schema) -> Iterator[str]:
    """One table for this object, then one for each object inside it."""
    fields: dict[str, Schema] = schema.get("properties", {})
    if not fields:
        return
    yield f"\n### `{path}`\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|"
    for name, field in fields.items():
        default = f"`{json.dumps(field['default'])}`" if field.get("default", {}) != {} else ""
        if name in schema.get("required", []):
            default = "required"
        yield f"| `{name}` | {type_of(field)} | {default} | {field['description']} |"
    for name, field in fields.items():
        inner = f"{path}.{name}" + ("[]" if "items" in field else "")
        yield from tables(inner, field.get("items", field))


def reference() -> Iterator[str]:
    yield "# API reference\n"
    yield "Generated from `crds/` by `hack/api_reference.py`."
    for file in sorted((ROOT / "crds").glob("*.yaml")):
        spec = yaml.safe_load(file.read_text())["spec"]
        (version,) = spec["versions"]
        schema = version["schema"]["openAPIV3Schema"]
        yield f"\n## {spec['names']['kind']}\n"
        yield f"`{spec['group']}/{version['name']}`, short name `{spec['names']['shortNames'][0]}`."
        yield schema["description"]
        for part in ("spec", "status"):
            yield from tables(part, schema["properties"][part])


def main() -> None:
    page, text = ROOT / "docs/api.md", "\n".join(reference()) + "\n"
    if sys.argv[1:] != ["--check"]:
        page.write_text(text)
    elif page.read_text() != text:
        sys.exit("docs/api.md is out of date: run hack/api_reference.py")


if __name__ == "__main__":
    main()
