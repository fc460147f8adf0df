#!/usr/bin/env bash
# Builds the image:  image.sh NAME ARCH ARCHIVE
# It uses Docker if an engine answers. Otherwise it needs no registry either:
# buildah builds on a Debian base that mmdebstrap makes.
set -euo pipefail
cd "$(dirname "$0")/.."
name=$1 arch=$2 archive=$3
rm -f "$archive"

if [ "${ENGINE:-docker}" = docker ] && docker info >/dev/null 2>&1; then
	docker build --platform "linux/$arch" --build-arg "TARGETARCH=$arch" -f deploy/Dockerfile -t "$name" bin/image
	exec docker save -o "$archive" "$name"
fi

test/setup.sh image "$arch"
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
store=$(readlink -f bin/tools)/images
base=localhost/lbctl-base:$arch
buildah() { $sudo "$(type -P buildah)" --root "$store" --runroot "$store.run" --storage-driver vfs "$@"; }

if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
	$sudo mmdebstrap --variant=apt --architectures="$arch" --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		bookworm "$store.tar" ${MIRROR:+"$MIRROR"}
	container=$(buildah from scratch)
	buildah add --quiet "$container" "$store.tar" /
	buildah config --arch "$arch" "$container"
	buildah commit --quiet --rm "$container" "$base"
	$sudo rm "$store.tar"
fi
buildah bud --layers --isolation chroot --pull-never --arch "$arch" --build-arg "BASE=$base" --build-arg "TARGETARCH=$arch" -f deploy/Dockerfile -t localhost/lbctl:built bin/image
buildah push --quiet localhost/lbctl:built "docker-archive:$archive:$name"
buildah rmi --prune >/dev/null
