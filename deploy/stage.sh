#!/usr/bin/env bash
# Puts in bin/release a chart and manifests that name the image of a release:  stage.sh REPOSITORY VERSION
set -euo pipefail
cd "$(dirname "$0")/.."
repository=$1 version=$2 out=bin/release

rm -rf $out && mkdir -p $out
ln -s lbctl $out/kubectl-lb
cp -r deploy $out/deploy
cd $out/deploy
rm Dockerfile goreleaser.yaml ./*.sh # They need the sources.
sed -i "s|^version:.*|version: $version|; s|^appVersion:.*|appVersion: $version|" helm/lbctl/Chart.yaml
sed -i "s|^  repository:.*|  repository: $repository|" helm/lbctl/values.yaml
sed -i "s|image: lbctl:dev.*|image: $repository:$version|" ./*.yaml
