#!/usr/bin/env bash
# Builds the image around a binary:  image.sh BINARY ARCH NAME ARCHIVE [oci]
# The same binary and Debian packages give the same bytes. It needs no registry. MIRROR picks the Debian mirror.
set -euo pipefail
cd "$(dirname "$0")/.."
binary=$1 arch=$2 name=$3 archive=$4 format=${5:-docker}
packages=keepalived,bird2,haproxy,iptables,ipvsadm,ipset,iproute2,kmod,dash,coreutils,grep,base-files,base-passwd

test/setup.sh image
[ "$(id -u)" = 0 ] || exec sudo --preserve-env=MIRROR,HOME,XDG_CACHE_HOME,LBCTL_CACHE deploy/image.sh "$@"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
pack() { (cd "$1" && LC_ALL=C && tar --sort name --mtime @0 --numeric-owner -cf "$2" -- *); }
buildah() { command buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }

# The packages are only unpacked, so this does the little that their scripts would. status.d tells scanners what is installed.
rootfs=$(readlink -f bin/tools)/rootfs-$arch.tar
if [ -z "$(find "$rootfs" -mtime -1 -newer "$0" 2>/dev/null)" ]; then
	# shellcheck disable=SC2016 # mmdebstrap's shell expands these
	mmdebstrap --quiet --variant=extract --architectures="$arch" --include=$packages --skip=check/qemu \
		--extract-hook='mkdir -p "$1/var/lib/dpkg/status.d"; for deb in "$1"/var/cache/apt/archives/*.deb; do
			dpkg-deb -f "$deb" >"$1/var/lib/dpkg/status.d/$(dpkg-deb -f "$deb" Package)"; done' \
		bookworm "$work/root" ${MIRROR:+"$MIRROR"}
	(
		cd "$work/root"
		cp usr/share/base-passwd/passwd.master etc/passwd
		cp usr/share/base-passwd/group.master etc/group
		for tool in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "usr/sbin/$tool"; done
		ln -sfn /run var/run
		find usr/share/doc -type f ! -name copyright -delete
		rm -rf dev/* etc/{apt,hostname,resolv.conf} usr/share/{info,locale,man} var/{cache,log} var/lib/apt
	)
	pack "$work/root" "$rootfs"
fi

mkdir "$work/context"
cp "$rootfs" "$work/context/rootfs.tar"
install -m 755 "$binary" "$work/context/lbctl"
buildah bud --quiet --isolation chroot --arch "$arch" --timestamp 0 --identity-label=false -f deploy/Dockerfile -t localhost/built "$work/context" >/dev/null
rm -f "$archive"
if [ "$format" = oci ]; then
	buildah push --quiet localhost/built "oci:$work/oci:$name"
	pack "$work/oci" "$(realpath "$archive")"
else
	buildah push --quiet localhost/built "docker-archive:$archive:$name"
fi
chown --reference . "$archive"
