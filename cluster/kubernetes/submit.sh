#!/usr/bin/env bash
# Starts a DaskJob in kubectl's current namespace, with a new TLS key.
set -euo pipefail

name=${1:-}
manifest=${2:-$(dirname "$0")/daskjob.yaml}
# The operator adds up to 26 characters, and a label is limited to 63.
if [[ ! $name =~ ^[a-z]([a-z0-9-]{0,34}[a-z0-9])?$ ]]; then
    echo "usage: $0 NAME [MANIFEST], with a NAME of up to 36 lowercase letters, digits and dashes" >&2
    exit 2
fi

keys=$(mktemp -d)
trap 'rm -rf "$keys"' EXIT
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 \
    -subj /CN=lexwalk -keyout "$keys/tls.key" -out "$keys/tls.crt"

# The pods wait for the Secret. The job owns it, so that deleting the job deletes the keys.
uid=$(sed "s/JOB_NAME/$name/g" "$manifest" | kubectl create -f - -o 'jsonpath={.metadata.uid}')
kubectl create -f - <<END
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: $name-tls
  ownerReferences:
    - {apiVersion: kubernetes.dask.org/v1, kind: DaskJob, name: "$name", uid: "$uid"}
data:
  tls.crt: $(openssl base64 -A -in "$keys/tls.crt")
  tls.key: $(openssl base64 -A -in "$keys/tls.key")
END
echo "Follow it with: kubectl logs --follow $name-runner"
