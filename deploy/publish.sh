#!/usr/bin/env bash
# Pushes the images and the chart that "make release" has built:  publish.sh REGISTRY VERSION
# Log buildah and Helm in first. PLAIN_HTTP=true is for a registry with no TLS.
set -euo pipefail
cd "$(dirname "$0")/../dist"
registry=$1 version=$2 plain=${PLAIN_HTTP:-false}

list=$(buildah manifest create "localhost/lbctl-$version-$$")
trap 'buildah manifest rm "$list" >/dev/null' EXIT
for archive in "lbctl-$version"-image-*.tar; do
	buildah manifest add "$list" "oci-archive:$PWD/$archive"
done
buildah manifest push --all --tls-verify="$([ "$plain" = true ] && echo false || echo true)" "$list" "docker://$registry/lbctl:$version"
helm push --plain-http="$plain" "lbctl-$version.tgz" "oci://$registry/charts"
