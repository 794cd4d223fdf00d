#!/bin/sh
# Start a scheduler on HOST's port 8786 that serves only holders of the cluster's certificates.
set -eu
certs=${DASKCLUST_CERTS:-$HOME/.config/daskclust/certs}
host=${1:?usage: scheduler.sh HOST [options of dask scheduler]}
shift

# Dask's HTTP port asks for no certificate, so it stays on loopback.
exec dask scheduler --protocol tls --host "$host" --dashboard-address 127.0.0.1:8787 \
    --tls-ca-file "$certs/ca.pem" --tls-cert "$certs/scheduler.pem" --tls-key "$certs/scheduler.key" "$@"
