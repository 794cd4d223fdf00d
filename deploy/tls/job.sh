#!/bin/sh
# Run a daskclust command on the cluster, which may take ten minutes to start.
set -eu
certs=${DASKCLUST_CERTS:-$HOME/.config/daskclust/certs}
usage="usage: job.sh tls://HOST:8786 fit|select|predict [arguments of daskclust]"
scheduler=${1:?$usage}
command=${2:?$usage}
shift 2

exec daskclust "$command" --scheduler "$scheduler" --wait 600 \
    --tls-ca-file "$certs/ca.pem" --tls-cert "$certs/client.pem" --tls-key "$certs/client.key" "$@"
