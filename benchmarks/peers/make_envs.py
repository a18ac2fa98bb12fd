"""Install each peer from PyPI into a virtual environment of its own.

Usage: python benchmarks/peers/make_envs.py --envs FOLDER [PEER ...]

Each environment gets the Python that runs this script.
"""

import argparse
import subprocess
import venv
from pathlib import Path

# Each inner list is one `pip install`. scpram pins releases that have no wheels for current Pythons.
INSTALLS = {
    "scgen": [["pertpy[scgen]==1.6.0"]],
    "lemur": [["pylemur==0.3.1"]],
    "scpram": [["torch"], ["scanpy", "pot", "tqdm", "adjusttext"], ["--no-deps", "scpram"]],
}


def make_env(name: str, envs: Path) -> None:
    """Create or complete the environment `envs/name`."""
    venv.create(envs / name, with_pip=True, symlinks=True)
    for arguments in INSTALLS[name]:
        subprocess.run([envs / name / "bin" / "python", "-m", "pip", "install", "--no-compile", *arguments], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peers", nargs="*", metavar="PEER", help=f"{', '.join(INSTALLS)}; by default all")
    parser.add_argument("--envs", type=Path, required=True, help="the folder that gets one environment for each peer")
    options = parser.parse_args()
    if strangers := set(options.peers) - set(INSTALLS):
        parser.error(f"unknown peers {sorted(strangers)}; choose from {list(INSTALLS)}")
    for peer in options.peers or INSTALLS:
        make_env(peer, options.envs.expanduser())
