"""Root and other users meet different kernel checks, so root runs the sandbox's tests once more as `nobody`."""

import os
import pwd
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from rowan_temporal.sandbox.bubblewrap import find_bubblewrap

TESTS = Path(__file__).parent


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root and setpriv")
@pytest.mark.parametrize("file", ["test_reach.py", "test_protected.py"])
def test_the_same_holds_for_an_ordinary_user(file, tmp_path):
    user, bwrap = pwd.getpwnam("nobody"), find_bubblewrap().program
    # Python may be in a folder that only root can enter. In a mount namespace that only this test has, an open, empty
    # folder takes that one's place, and what is needed is mounted into it again. No permission changes.
    needed = sorted(
        {Path(path).resolve() for path in (sys.prefix, sys.base_prefix, TESTS.parents[1], f"{bwrap}/../..")}
    )
    closed = {folder for path in needed for folder in path.parents if not folder.stat().st_mode & stat.S_IXOTH}
    script = ["set -e"]
    script += [f'mkdir "$0/{n}"; mount --bind "${{{n}}}" "$0/{n}"' for n in range(1, len(needed) + 1)]
    script += ['cd "$0"', "mount -t tmpfs tmpfs /tmp"]
    script += [f'mkdir -p "{folder}"; mount -t tmpfs -o mode=755 tmpfs "{folder}"' for folder in sorted(closed)]
    script += [f'mkdir -p "${{{n}}}"; mount -c --bind {n} "${{{n}}}"' for n in range(1, len(needed) + 1)]
    script += [f"shift {len(needed)}", 'exec "$@"']
    become = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    pytest_there = ["env", "-C", TESTS.parents[1], sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command = ["unshare", "--mount", "sh", "-c", "\n".join(script), tmp_path, *needed, *become, *pytest_there]
    variables = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/tmp", "ROWAN_BWRAP_BIN": bwrap}
    variables["PYTHONPATH"] = str(TESTS.parents[1])
    done = subprocess.run([*command, TESTS / file], env=variables, capture_output=True, text=True, umask=0o022)
    assert done.returncode == 0 and "skipped" not in done.stdout.splitlines()[-1], done.stdout + done.stderr
