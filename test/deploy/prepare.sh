#!/usr/bin/env bash
# Puts in bin/deploy what the tests here need besides the image: the image of a
# Pod's sandbox, the unpacked release archive, and a binary built from a clone.
set -euo pipefail
cd "$(dirname "$0")/../.."
out=$PWD/bin/deploy
rm -rf "$out" && mkdir -p "$out"/{archive,clone,pause}

(cd dist && sha256sum --check --quiet SHA256SUMS)
tar -xzf dist/lbctl-*-linux-"$(go env GOARCH)".tar.gz -C "$out/archive" --strip-components 1

clone=$(mktemp -d)
trap 'rm -rf "$clone"' EXIT
git clone --quiet "file://$PWD" "$clone"
CGO_ENABLED=0 go -C "$clone" build -trimpath -o "$out/clone/lbctl" ./cmd/lbctl

cd "$out/pause"
printf '#include <unistd.h>\nint main(void) { for (;;) pause(); }\n' | gcc -static -x c -o pause -
tar -cf layer.tar pause
printf '{"architecture": "%s", "os": "linux", "config": {"Entrypoint": ["/pause"]}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
	"$(go env GOARCH)" "$(sha256sum layer.tar | cut -d ' ' -f 1)" >config.json
echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:lab"], "Layers": ["layer.tar"]}]' >manifest.json
tar -cf ../pause.tar manifest.json config.json layer.tar
