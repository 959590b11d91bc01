"""Copies an image's archive under another name: rename_image.py ARCHIVE COPY REPOSITORY:TAG"""

import io
import json
import sys
import tarfile


def rename(source: str, destination: str, image: str) -> None:
    repository, _, tag = image.rpartition(":")
    with tarfile.open(source) as old, tarfile.open(destination, "w") as new:
        for member in old:
            content = old.extractfile(member) if member.isfile() else None
            if content and member.name in ("manifest.json", "repositories"):
                names = json.load(content)
                if member.name == "manifest.json":
                    names[0]["RepoTags"] = [image]
                else:
                    (layer,) = (it for tags in names.values() for it in tags.values())
                    names = {repository: {tag: layer}}
                text = json.dumps(names).encode()
                member.size, content = len(text), io.BytesIO(text)
            new.addfile(member, content)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    rename(*sys.argv[1:])
