"""What a command prints reaches its reader whole."""

import os
import select
import signal
import subprocess

from support.services import WAKELINE, environment, run


def test_unbuffered_output_survives_a_stop_while_its_pipe_is_full():
    whole = run("crds").stdout
    env = environment(PYTHONUNBUFFERED="1")
    with subprocess.Popen(
        [*WAKELINE, "crds"], stdout=subprocess.PIPE, text=True, env=env, pipesize=4096
    ) as child:
        select.select([child.stdout], [], [])
        child.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        child.send_signal(signal.SIGCONT)
        assert len(child.stdout.read()) == len(whole) > 4096
