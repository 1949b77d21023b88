#!/usr/bin/env bash
# Runs a command against a new kind cluster, then deletes the cluster. The
# user's own kubeconfig is left alone.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
kind=$("$here/../../tools/find" kind)
name=cistern-e2e-$$

KUBECONFIG=$(mktemp)
export KUBECONFIG E2E_LOAD_IMAGE="$kind load image-archive --name $name"
trap '"$kind" delete cluster --name "$name"; rm -f "$KUBECONFIG"' EXIT
"$kind" create cluster --name "$name" --config "$here/cluster.yaml" --wait 5m
"$@"
