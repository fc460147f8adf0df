#!/usr/bin/env bash
# Installs what the checks need, unless it is there:  setup.sh lint|native|lab|manifests|released|metallb|image|release|kubelet|neighbours
# Downloads go to a cache folder, which bin/tools links to.
set -euo pipefail
cd "$(dirname "$0")/.."

cache=${LBCTL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lbctl}
mkdir -p "$cache/bin" bin
ln -sfn "$cache" bin/tools
PATH=$PATH:/usr/sbin:/sbin
sudo=$([ "$(id -u)" = 0 ] || echo sudo)

say() { echo "setup: $*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }

apt_updated=
apt_update() {
	have apt-get || die "no apt-get here; install these yourself: $*"
	[ -n "$apt_updated" ] || $sudo apt-get update -qq
	apt_updated=1
}

# need PACKAGE:PATH_OR_PROGRAM...
need() {
	local item missing=()
	for item; do
		have "${item#*:}" || [ -e "${item#*:}" ] || missing+=("${item%%:*}")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	say "installing ${missing[*]}"
	apt_update "${missing[@]}"
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# unpack PACKAGE FOLDER: its files, with no service started and nothing in /boot.
unpack() {
	say "unpacking $1"
	apt_update "$1"
	rm -rf "$2" && mkdir -p "$2"
	(cd "$2" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$1" && dpkg-deb -x ./*.deb . && rm ./*.deb)
}

# from_conda FOLDER PACKAGE...
from_conda() {
	have micromamba || return 1
	say "fetching ${*:2} with micromamba"
	rm -rf "$1"
	micromamba create -y -q -p "$1" -c conda-forge "${@:2}" >/dev/null
}

linter() {
	[ ! -x "$cache/bin/golangci-lint" ] || return 0
	if from_conda "$cache/conda-lint" 'golangci-lint>=2.9'; then
		ln -sf "$cache/conda-lint/bin/golangci-lint" "$cache/bin/"
	else
		say "building golangci-lint"
		GOBIN=$cache/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
	fi
}

kubernetes() {
	local from program found
	[ ! -x "$cache/bin/kube-apiserver" ] || [ ! -x "$cache/bin/kube-proxy" ] || return 0
	if have kube-apiserver && have kubectl && have kube-proxy; then
		from=$PATH
	elif from_conda "$cache/conda-kubernetes" kubernetes-server=1.34 kubernetes-client=1.34; then
		from=$cache/conda-kubernetes/bin
	elif [ -x "${KUBEBUILDER_ASSETS:-/nonexistent}/kube-apiserver" ]; then
		from=$KUBEBUILDER_ASSETS:$PATH
	elif have kube-apiserver && have kubectl; then
		from=$PATH
	else
		say "fetching Kubernetes with setup-envtest"
		from=$(go run sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3 use 1.34.x --bin-dir "$cache/envtest" -p path) ||
			die "put kube-apiserver and kubectl 1.34 on PATH or in KUBEBUILDER_ASSETS, or install micromamba"
	fi
	# setup-envtest has only the first two. That is enough for the demo.
	for program in kube-apiserver kubectl kube-proxy kube-controller-manager; do
		if found=$(PATH=$from command -v $program); then ln -sf "$found" "$cache/bin/"; fi
	done
}

etcd() {
	[ ! -x "$cache/bin/etcd" ] || return 0
	say "building etcd (a minute or two)"
	go -C test/etcd build -o "$cache/bin/etcd" .
}

# routers unpacks BIRD, and FRR for the lab's router. Installing either would start it on this machine.
routers() {
	local libraries
	libraries=/usr/lib/$(uname -m)-linux-gnu
	need "libssh-gcrypt-4:$libraries/libssh-gcrypt.so.4" "libyang2:$libraries/libyang.so.2" "libc-ares2:$libraries/libcares.so.2" "libjson-c5:$libraries/libjson-c.so.5" \
		"libreadline8:$libraries/libreadline.so.8"
	[ -x "$cache/bird2/usr/sbin/bird" ] || unpack bird2 "$cache/bird2"
	[ -x "$cache/frr/usr/bin/vtysh" ] || unpack frr "$cache/frr"
	ln -sf "$cache/bird2/usr/sbin/bird" bin/
}

# native installs what the scenarios without IPVS need.
native() {
	need nftables:nft keepalived:keepalived ipvsadm:ipvsadm iptables:iptables-nft ipset:ipset iproute2:ip kmod:modprobe \
		curl:curl iputils-ping:ping util-linux:nsenter procps:ps gcc:gcc haproxy:haproxy conntrack:conntrack python3:/usr/bin/python3 dnsmasq-base:dnsmasq
	routers
	kubernetes
	etcd
}

firewalld() {
	need dbus-daemon:dbus-daemon dbus-bin:dbus-send python3-firewall:/usr/lib/python3/dist-packages/firewall \
		python3-dbus:/usr/lib/python3/dist-packages/dbus python3-gi:/usr/lib/python3/dist-packages/gi \
		python3-nftables:/usr/lib/python3/dist-packages/nftables
	# Installing it would put a firewall on this machine.
	[ -x "$cache/firewalld/usr/sbin/firewalld" ] || unpack firewalld "$cache/firewalld"
}

manifest_tools() {
	if [ ! -x "$cache/bin/helm" ]; then
		if have helm; then
			ln -sf "$(command -v helm)" "$cache/bin/"
		elif from_conda "$cache/conda-helm" kubernetes-helm; then
			ln -sf "$cache/conda-helm/bin/helm" "$cache/bin/"
		else
			say "building Helm"
			GOBIN=$cache/bin go install helm.sh/helm/v3/cmd/helm@v3.19.0
		fi
	fi
	if [ ! -x "$cache/bin/promtool" ]; then # Installing it would start a Prometheus.
		unpack prometheus "$cache/prometheus"
		ln -sf "$cache/prometheus/usr/bin/promtool" "$cache/bin/"
	fi
}

# released builds the version that users upgrade from. Without it, only the upgrade's scenario fails.
released() {
	local commit=454aaa5
	local dir=$cache/released/$commit
	[ ! -x "$dir/lbctl" ] || return 0
	if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
		say "this clone lacks the released commit $commit; run \"git fetch --unshallow\", or use a full clone"
		return 0
	fi
	say "building the released lbctl, $commit"
	rm -rf "$dir" && mkdir -p "$dir/source"
	git archive $commit | tar -x -C "$dir/source"
	CGO_ENABLED=0 go -C "$dir/source" build -buildvcs=false -ldflags "-X main.version=$commit" -o ../lbctl ./cmd/lbctl
	rm -r "$dir/source"
}

image_tools() {
	need buildah:buildah mmdebstrap:mmdebstrap debian-archive-keyring:/usr/share/keyrings/debian-archive-keyring.gpg
}

# Their versions are fixed, since they shape the release's bytes.
release_tools() {
	need jq:jq
	[ ! -x "$cache/bin/goreleaser" ] || [ ! -x "$cache/bin/syft" ] || return 0
	if from_conda "$cache/conda-release" goreleaser=2.11.2 syft=1.44.0; then
		ln -sf "$cache"/conda-release/bin/{goreleaser,syft} "$cache/bin/"
	else
		say "building GoReleaser and Syft (a few minutes)"
		GOBIN=$cache/bin go install github.com/goreleaser/goreleaser/v2@v2.11.2
		GOBIN=$cache/bin go install github.com/anchore/syft/cmd/syft@v1.44.0
	fi
}

node_programs() {
	local program
	need runc:runc systemd:systemd-analyze
	[ -x "$cache/containerd/usr/bin/containerd" ] || unpack containerd "$cache/containerd"
	[ -x "$cache/qemu-user/usr/bin/qemu-aarch64" ] || unpack qemu-user "$cache/qemu-user"
	[ -x "$cache/registry/usr/bin/docker-registry" ] || unpack docker-registry "$cache/registry"
	for program in kubelet kube-scheduler; do
		[ ! -x "$cache/bin/$program" ] || continue
		if have $program; then
			ln -sf "$(command -v $program)" "$cache/bin/"
			continue
		fi
		[ -x "$cache/conda-node/bin/$program" ] || from_conda "$cache/conda-node" kubernetes-node=1.34 kubernetes-server=1.34 ||
			die "put $program 1.34 on PATH, or install micromamba"
		ln -sf "$cache/conda-node/bin/$program" "$cache/bin/"
	done
}

flannel() {
	local module=github.com/flannel-io/flannel@v0.28.11 dir=$cache/flannel-source
	[ ! -x "$cache/bin/flannel" ] || return 0
	say "building flannel (a few minutes)"
	go mod download $module
	rm -rf "$dir" && cp -r --no-preserve=mode "$(go env GOMODCACHE)/$module" "$dir"
	sed -i -E '\%backend/(tencentvpc|udp)"%d' "$dir/main.go" # These back ends need a cloud's SDK, and cgo.
	CGO_ENABLED=0 go -C "$dir" build -o "$cache/bin/flannel" .
	rm -r "$dir"
}

network_policies() {
	[ ! -x "$cache/bin/kube-network-policies" ] || return 0
	say "building kube-network-policies (a few minutes)"
	CGO_ENABLED=0 GOBIN=$cache/bin go install sigs.k8s.io/kube-network-policies/cmd@v0.8.0
	mv "$cache/bin/cmd" "$cache/bin/kube-network-policies"
}

metallb() {
	local module=go.universe.tf/metallb version=v0.16.2 dir=$cache/metallb
	[ ! -d "$dir/crds" ] || return 0
	say "building MetalLB (a few minutes)"
	CGO_ENABLED=0 GOBIN=$dir go install $module/controller@$version $module/speaker@$version
	cp -r --no-preserve=mode "$(go env GOMODCACHE)/$module@$version/config/crd/bases" "$dir/crds"
}

new_keepalived() {
	local dir=$cache/new-keepalived mirror
	[ ! -x "$dir/bin/keepalived" ] || return 0
	# Debian 13 has keepalived 2.3.3. It needs that release's libraries too, and its own /etc/keepalived.
	need mmdebstrap:mmdebstrap
	say "unpacking keepalived from Debian 13"
	apt_update keepalived
	# shellcheck disable=SC2016 # apt expands it
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | head -1)
	$sudo rm -rf "$dir" && mkdir -p "$dir/bin"
	$sudo mmdebstrap --quiet --variant=extract --include=keepalived trixie "$dir/root" "deb $mirror trixie main"
	local libraries=("$dir"/root/usr/lib/*-linux-gnu)
	cat >"$dir/bin/keepalived" <<-END
		#!/bin/sh
		exec unshare --mount sh -ec 'mount --bind "$dir/root/etc/keepalived" /etc/keepalived; exec "\$@"' sh \\
			"$(echo "${libraries[0]}"/ld-linux-*.so.?)" --library-path "${libraries[0]}" "$dir/root/usr/sbin/keepalived" "\$@"
	END
	chmod +x "$dir/bin/keepalived"
}

# guest prepares a kernel and an initramfs for a machine whose own has no IPVS.
guest() {
	local dir=$cache/guest package version module
	[ "$(uname -m)" = x86_64 ] || die "this kernel has no IPVS, and the guest is for x86-64 only; install the ip_vs modules"
	need qemu-system-x86:qemu-system-x86_64 cpio:cpio
	if [ ! -e "$dir/vmlinuz" ]; then
		apt_update linux-image-amd64
		package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" && /linux-image/ { print $2; exit }')
		[ -n "$package" ] || die "this kernel has no IPVS, and Debian's linux-image-amd64 is not available; install the ip_vs modules"
		unpack "$package" "$dir"
		[ -d "$dir/lib" ] || ln -s usr/lib "$dir/lib"
		depmod -b "$dir" "$(ls "$dir/lib/modules")"
		unpack busybox-static "$dir/busybox"
		ln -s "$dir"/boot/vmlinuz-* "$dir/vmlinuz"
	fi
	! cmp -s test/lab/guest-init.sh "$dir/initramfs/init" || [ ! -e "$dir/initrd" ] || return 0
	version=$(ls "$dir/lib/modules")
	rm -rf "$dir/initrd" "$dir/initramfs" && mkdir -p "$dir"/initramfs/{bin,modules}
	cp "$(find "$dir/busybox" -type f -path '*bin/busybox')" "$dir/initramfs/bin/"
	install -m 755 test/lab/guest-init.sh "$dir/initramfs/init"
	modprobe -d "$dir" -S "$version" --show-depends -a virtio_pci 9pnet_virtio 9p overlay virtio_net |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
		cp "$module" "$dir/initramfs/modules/"
		basename "$module" >>"$dir/initramfs/modules/order"
	done
	(cd "$dir/initramfs" && find . | cpio -o -H newc --quiet) >"$dir/initrd.next"
	mv "$dir/initrd.next" "$dir/initrd"
}

case ${1:-} in
lint) linter ;;
manifests) manifest_tools ;;
released) released ;;
metallb) metallb ;;
image) image_tools ;;
release)
	image_tools
	release_tools
	;;
kubelet) node_programs ;;
neighbours)
	flannel
	network_policies
	metallb
	new_keepalived
	;;
native) native ;;
lab)
	native
	need wrk:wrk wireguard-tools:wg
	firewalld
	if [ -z "${LBCTL_LAB_GUEST:-}" ] && { [ -e /proc/net/ip_vs ] || $sudo modprobe -q ip_vs; }; then
		rm -f bin/use-guest
	else
		guest
		touch bin/use-guest
	fi
	;;
*) die "usage: $0 lint|native|lab|manifests|released|metallb|image|release|kubelet|neighbours" ;;
esac
