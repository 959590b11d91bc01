"""Creates a conda environment with no conda tool: create_environment.py FILE PREFIX."""

import asyncio
import os
import sys
from pathlib import Path

import rattler
import yaml


async def create(file: Path, prefix: Path) -> None:
    wanted = yaml.safe_load(file.read_text())
    print("choosing versions", flush=True)
    records = await rattler.solve(
        [channel for channel in wanted["channels"] if channel != "nodefaults"],
        [rattler.MatchSpec(it, strict=False) for it in wanted["dependencies"]],
        virtual_packages=rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env()),
    )
    megabytes = sum(record.size or 0 for record in records) // 10**6
    print(f"fetching and unpacking {len(records)} packages, {megabytes} MB", flush=True)
    await rattler.install(records, prefix, execute_link_scripts=True, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(*map(Path, sys.argv[1:3])))
    print("done", flush=True)
    os._exit(0)  # rattler's threads outlive the install, and can crash Python as it shuts down.
