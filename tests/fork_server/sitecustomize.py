"""With this directory on PYTHONPATH, a stage, or a `knowtrace` or `dvc` command, runs in a fork of server.py."""

import os
import sys

arguments = sys.orig_argv[1:]
is_served_module = arguments[:1] == ["-m"] and (arguments[1] == "dvc" or arguments[1].startswith("knowtrace.stages."))
if is_served_module or (arguments and arguments[0].endswith(("/bin/knowtrace", "/bin/dvc"))):
    import json
    import socket

    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["FORK_SERVER_SOCKET"])
        socket.send_fds(connection, [b"\0"], [0, 1, 2])
        connection.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ), sys.path]).encode() + b"\n")  # noqa: PTH109
        os._exit(int(connection.recv(8) or 1))
