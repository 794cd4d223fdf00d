#!/bin/sh
# Run a daskclust command on a cluster that may still be starting.
set -eu
certs=${DASKCLUST_CERTS:-$HOME/.config/daskclust/certs}
scheduler=${1:?usage: job.sh tls://HOST:8786 fit|select|predict [arguments of daskclust]}
shift

echo "Waiting up to 10 minutes for $scheduler, and as long for its first worker." >&2
python - "$scheduler" "$certs" <<'PYTHON'
import sys

from distributed import Client, Security

scheduler, certs = sys.argv[1:]
security = Security(
    tls_ca_file=f"{certs}/ca.pem", tls_client_cert=f"{certs}/client.pem", tls_client_key=f"{certs}/client.key"
)
try:
    with Client(scheduler, security=security, timeout=600) as client:
        client.wait_for_workers(1, timeout=600)
except (OSError, RuntimeError) as error:
    sys.exit(f"Cannot use {scheduler} with the certificates in {certs}: {error}")
PYTHON

exec daskclust "$@" --scheduler "$scheduler" \
    --tls-ca-file "$certs/ca.pem" --tls-cert "$certs/client.pem" --tls-key "$certs/client.key"
