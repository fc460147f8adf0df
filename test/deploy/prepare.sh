#!/usr/bin/env bash
# Puts in bin/deploy what the tests here need besides the release: its unpacked archives, a binary
# that "go install" has made, the first release's image and chart, and the image of a Pod's sandbox.
set -euo pipefail
cd "$(dirname "$0")/../.."
out=$PWD/bin/deploy
rm -rf "$out" && mkdir -p "$out"/{archive,arm64,installed,released,pause}

(cd dist && sha256sum --check --quiet SHA256SUMS)
tar -xzf dist/lbctl-*-linux-"$(go env GOARCH)".tar.gz -C "$out/archive" --strip-components 1
tar -xzf dist/lbctl-*-linux-arm64.tar.gz -C "$out/arm64" --strip-components 1

# Git takes this clone for the module's URL.
module=$(go list -m)
GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$PWD.insteadOf" GIT_CONFIG_VALUE_0="https://$module" GOPRIVATE=$module GOBIN=$out/installed \
	CGO_ENABLED=0 go install -trimpath "$module/cmd/lbctl@$(git rev-parse HEAD)"

git archive 454aaa5:deploy/helm/lbctl | tar -x -C "$out/released"
deploy/image.sh bin/tools/released/454aaa5/lbctl "$(go env GOARCH)" localhost/lbctl:released "$out/released.tar" oci

cd "$out/pause"
printf '#include <unistd.h>\nint main(void) { for (;;) pause(); }\n' | gcc -static -x c -o pause -
tar -cf layer.tar pause
printf '{"architecture": "%s", "os": "linux", "config": {"Entrypoint": ["/pause"]}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
	"$(go env GOARCH)" "$(sha256sum layer.tar | cut -d ' ' -f 1)" >config.json
echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:lab"], "Layers": ["layer.tar"]}]' >manifest.json
tar -cf ../pause.tar manifest.json config.json layer.tar
