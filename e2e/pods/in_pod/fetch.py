"""Sends the requests listed on standard input, each on a new connection, and prints the replies."""

import http.client
import json
import ssl
import sys


def fetch(address, host, path, headers, authority):
    connection = http.client.HTTPConnection(address, timeout=10)
    try:
        if authority:
            connection.connect()
            context = ssl.create_default_context(cadata=authority)
            connection.sock = context.wrap_socket(connection.sock, server_hostname=host)
        connection.request("GET", path, headers={"host": host} | headers)
        response = connection.getresponse()
        return {"status": response.status, "body": response.read().decode()}
    except (OSError, http.client.HTTPException) as error:
        return {"status": 0, "body": repr(error)}
    finally:
        connection.close()


json.dump([fetch(**request) for request in json.load(sys.stdin)], sys.stdout)
