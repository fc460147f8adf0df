#!/usr/bin/env bash
# Puts the chart and the manifest of a release in bin/release:  stage.sh REPOSITORY VERSION
set -euo pipefail
cd "$(dirname "$0")/.."
repository=$1 version=$2 out=bin/release

rm -rf $out && mkdir -p $out
ln -s lbctl $out/kubectl-lb
cp -r deploy/helm/lbctl $out/chart
sed -i "s|^version:.*|version: $version|; s|^appVersion:.*|appVersion: $version|" $out/chart/Chart.yaml
sed -i "s|^  repository:.*|  repository: $repository|" $out/chart/values.yaml
sed "s|image: lbctl:dev.*|image: $repository:$version|" deploy/lbctl.yaml >$out/lbctl.yaml
