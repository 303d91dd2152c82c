"""Sends MESSAGE to HOST and PORT, and prints the first line of the answer, if there is one.

With a fourth argument it speaks TLS: `anonymous`, or a folder that holds a client certificate.
"""

import contextlib
import socket
import ssl
import sys

host, port, message, *identity = sys.argv[1:]

context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname = False
context.verify_mode = ssl.CERT_NONE
if identity not in ([], ["anonymous"]):
    context.load_cert_chain(f"{identity[0]}/tls.crt", f"{identity[0]}/tls.key")

with contextlib.suppress(OSError):
    connection = socket.create_connection((host, int(port)), timeout=3)
    if identity:
        connection = context.wrap_socket(connection)
    connection.sendall(message.encode())
    print(connection.recv(4096).decode("latin-1").partition("\r\n")[0], end="")
