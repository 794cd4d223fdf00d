#!/bin/sh
# Make one cluster's certificates in the new folder $DASKCLUST_CERTS (default ~/.config/daskclust/certs).
set -eu
certs=${DASKCLUST_CERTS:-$HOME/.config/daskclust/certs}

if [ $# -gt 0 ]; then
    echo "usage: [DASKCLUST_CERTS=FOLDER] $0" >&2
    exit 2
fi
if [ -e "$certs" ]; then
    echo "$certs exists and was left as it is. Use it, or name a new folder in DASKCLUST_CERTS." >&2
    exit 1
fi

umask 077
mkdir -p -- "$(dirname -- "$certs")"
mkdir -- "$certs"
trap 'rm -r -- "$certs"' EXIT
trap 'exit 1' HUP INT TERM

# certify NAME EXTENSIONS SIGNING-OPTIONS...
certify() {
    name=$1
    echo "$2" >"$certs/extensions"
    shift 2
    openssl ecparam -name prime256v1 -genkey -noout -out "$certs/$name.key"
    openssl req -new -key "$certs/$name.key" -subj "/CN=daskclust $name" -out "$certs/request"
    openssl x509 -req -in "$certs/request" -extfile "$certs/extensions" -sha256 -days 365 \
        -set_serial "0x$(openssl rand -hex 16)" -out "$certs/$name.pem" "$@"
}

certify ca "basicConstraints = critical, CA:TRUE, pathlen:0
keyUsage = critical, keyCertSign" -signkey "$certs/ca.key"

# Dask trusts whatever this authority signed and checks no host names, so hosts of one role share a certificate.
for role in scheduler worker client; do
    certify "$role" "basicConstraints = critical, CA:FALSE
extendedKeyUsage = serverAuth, clientAuth" -CA "$certs/ca.pem" -CAkey "$certs/ca.key"
done

# Without the authority's key, nobody can sign another certificate for this cluster.
rm -- "$certs/ca.key" "$certs/request" "$certs/extensions"
trap - EXIT
echo "Made $certs, valid for a year. Whoever reads a .key file can run code on the cluster."
