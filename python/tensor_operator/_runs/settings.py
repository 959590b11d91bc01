"""What `start` tells a run's pod, through a Secret."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

MOUNT, FILE = "/etc/tensor-run", "settings.json"


@dataclass(frozen=True)
class Settings:
    name: str
    cluster: str
    namespace: str
    script: str  # This is a file in the shipped folder.
    args: list[str]
    requirements: list[str]  # These are pip's arguments.
    env: dict[str, str]
    who: dict[str, str]  # These are the user and the host that started it.
    storage_bytes: int
    seed: int  # Every pod of the run seeds with this what the script leaves unseeded.
    keras_config: str = ""  # This is the text of keras.json on the machine that started it.

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def read(folder: Path) -> "Settings":
        return Settings(**json.loads((folder / FILE).read_text()))
