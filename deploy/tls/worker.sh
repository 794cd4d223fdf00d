#!/bin/sh
# Start a worker that serves only holders of the cluster's certificates, as its nanny does.
set -eu
certs=${DASKCLUST_CERTS:-$HOME/.config/daskclust/certs}
scheduler=${1:?usage: worker.sh tls://HOST:8786 [options of dask worker]}
shift

# A worker opens an HTTP port even with no dashboard. It asks for no certificate, so it stays on loopback.
exec dask worker "$scheduler" --no-dashboard --dashboard-address 127.0.0.1:0 \
    --tls-ca-file "$certs/ca.pem" --tls-cert "$certs/worker.pem" --tls-key "$certs/worker.key" "$@"
