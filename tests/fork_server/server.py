"""Imports the third-party libraries once, and forks for each command, which saves 1 to 6 seconds per command.

It never imports knowtrace, so each command runs the copy on its own `sys.path`. It exits when its stdin closes.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import traceback

LIBRARIES = """
    torch._dynamo numba scipy.stats sklearn.ensemble pandera.polars pyarrow.parquet matplotlib.figure pooch
    dvc.cli.parser dvc.repo dvc.scm networkx
"""


def run_request(connection):
    for target, descriptor in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(descriptor, target)
    arguments, directory, environment, sys.path[:] = json.loads(connection.makefile().readline())
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    try:
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as exit_request:
        return exit_request.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def serve_requests(listener):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no child becomes a zombie
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                status = run_request(connection)
                atexit._run_exitfuncs()  # which `os._exit` skips; multiprocessing would report leaked semaphores
                sys.stdout.flush()
                connection.sendall(str(status).encode())
                os._exit(0)


if __name__ == "__main__":
    for library in LIBRARIES.split():
        importlib.import_module(library)
    gc.freeze()
    serve_requests(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)  # unloading the libraries takes seconds
