"""Clean Python environments outside the checkout."""

import os
import subprocess
import sys

UV = [sys.executable, "-m", "uv", "--system-certs"]


def run(*command, cwd, **settings):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PCA_OPS", "AIRFLOW"))}
    return subprocess.run(command, cwd=cwd, env=env | settings, capture_output=True, text=True)


def succeed(*command, cwd, **settings):
    done = run(*command, cwd=cwd, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(folder, requirement, constraints):
    """Returns the folder of its programs."""
    succeed(*UV, "venv", "--python", sys.executable, folder, cwd=folder)
    succeed(*UV, "pip", "install", "--python", folder, "--constraint", constraints, requirement, cwd=folder)
    return folder / "bin"
