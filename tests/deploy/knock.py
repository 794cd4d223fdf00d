"""Print how each of the test cluster's ports treats three visitors.

Usage: knock.py CERTS STRANGER HOST:PORT...
"""

import json
import socket
import ssl
import sys


def is_greeted(address, certs):
    """Whether Dask greets a TLS client that shows the certificate in `certs`, or none."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE  # so that a refusal is the server's
    if certs:
        context.load_cert_chain(f"{certs}/client.pem", f"{certs}/client.key")
    with socket.create_connection(address.split(":"), timeout=60) as connection:
        try:
            return bool(context.wrap_socket(connection).recv(1))
        except (ssl.SSLError, ConnectionError):
            return False


if __name__ == "__main__":
    ours, stranger, *addresses = sys.argv[1:]
    visitors = {"ours": ours, "stranger": stranger, "none": None}
    greeted = {
        to: [name for name, certs in visitors.items() if is_greeted(to, certs)] for to in addresses
    }
    print(json.dumps(greeted))
