"""Writes the files of the Hugging Face Space into a folder. Usage: assemble.py FOLDER"""

import shutil
import subprocess
import sys
import tarfile
from email import message_from_bytes
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent


def dependencies(archive: Path) -> list[str]:
    """The requirements of a source archive, without those of its extras."""
    with tarfile.open(archive) as files:
        metadata = files.extractfile(archive.name.removesuffix(".tar.gz") + "/PKG-INFO").read()
    lines = message_from_bytes(metadata).get_all("Requires-Dist")
    return [line for line in lines if "extra ==" not in line]


def assemble(folder: Path) -> None:
    with TemporaryDirectory() as work:
        build = [sys.executable, "-m", "build", "--quiet", "--sdist", "--outdir", work]
        subprocess.run([*build, HERE.parent], check=True)
        [archive] = Path(work).iterdir()
        folder.mkdir(parents=True, exist_ok=True)
        # The name has no version, so that each upload replaces the archive of the one before.
        shutil.copy(archive, folder / "source.tar.gz")
        # The Space installs gradio by itself, in the version that the card names.
        (folder / "requirements.txt").write_text("\n".join(dependencies(archive)) + "\n", "utf-8")
    shutil.copy(HERE / "app.py", folder)
    shutil.copy(HERE / "card.md", folder / "README.md")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    assemble(Path(sys.argv[1]))
    print(f"The Space is in {sys.argv[1]}. space/README.md says how to upload it.")
