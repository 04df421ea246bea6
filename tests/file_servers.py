"""Serves FTP and SFTP to the user `pipeline`. It takes FOLDER FTP_PORT SFTP_PORT HOST_KEY."""

import asyncio
import logging
import os
import sys
import threading
import time

import asyncssh
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import DTPHandler, FTPHandler
from pyftpdlib.servers import FTPServer

FOLDER, FTP_PORT, SFTP_PORT, HOST_KEY = sys.argv[1:]
PASSWORD = os.environ["PASSWORD"]


class Transfer(DTPHandler):
    """Cuts each download of a file named `breaks.csv` off after its first block."""

    def send(self, data):
        if getattr(self.file_obj, "name", "").endswith("breaks.csv") and self.tot_bytes_sent > 0:
            time.sleep(0.2)
            self.handle_close()
            return 0
        return super().send(data)


class Login(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return (username, password) == ("pipeline", PASSWORD)


class PlainSftp(asyncssh.SFTPServer):
    """Like many vendors' servers, it will not rename one file over another."""

    def __init__(self, channel):
        super().__init__(channel, chroot=FOLDER.encode())

    def posix_rename(self, old, new):
        return self.rename(old, new)


async def serve_sftp():
    await asyncssh.listen(
        "127.0.0.1",
        int(SFTP_PORT),
        server_host_keys=[HOST_KEY],
        server_factory=Login,
        sftp_factory=PlainSftp,
    )
    await asyncio.Event().wait()


logging.basicConfig(level=logging.WARNING)
FTPHandler.authorizer = DummyAuthorizer()
FTPHandler.authorizer.add_user("pipeline", PASSWORD, FOLDER, perm="elradfmw")
FTPHandler.dtp_handler, FTPHandler.use_sendfile, FTPHandler.auth_failed_timeout = (
    Transfer,
    False,
    0.001,
)
threading.Thread(
    target=FTPServer(("127.0.0.1", int(FTP_PORT)), FTPHandler).serve_forever, daemon=True
).start()
asyncio.run(serve_sftp())
