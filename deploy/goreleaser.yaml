# "make release" runs this, and gives it RELEASE_VERSION and REGISTRY.
version: 2
project_name: lbctl
snapshot:
  version_template: "{{ .Env.RELEASE_VERSION }}"

before:
  hooks:
    - deploy/stage.sh {{ .Env.REGISTRY }}/lbctl {{ .Env.RELEASE_VERSION }}

builds:
  - main: ./cmd/lbctl
    env: [CGO_ENABLED=0]
    goos: [linux]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    mod_timestamp: "{{ .CommitTimestamp }}"
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    hooks:
      post:
        - deploy/image.sh {{ .Path }} {{ .Arch }} {{ .Env.REGISTRY }}/lbctl:{{ .Version }} dist/lbctl-{{ .Version }}-image-{{ .Arch }}.tar oci
        - deploy/sbom.sh dist/lbctl-{{ .Version }}-image-{{ .Arch }}.tar {{ .Version }}
        - cp bin/release/deploy/lbctl.yaml dist/

archives:
  - id: binaries
    name_template: lbctl-{{ .Version }}-linux-{{ .Arch }}
    wrap_in_directory: true
    builds_info: &fixed {owner: root, group: root, mtime: "{{ .CommitDate }}"}
    files:
      - {src: README.md, info: *fixed}
      - {src: docs/*, info: *fixed}
      - {src: bin/release/deploy, dst: deploy, info: *fixed}
      - {src: bin/release/kubectl-lb, strip_parent: true, info: *fixed}
  - id: chart
    meta: true
    name_template: lbctl-{{ .Version }}
    formats: [tgz]
    files:
      - {src: bin/release/deploy/helm/lbctl, dst: lbctl, info: *fixed}

checksum:
  name_template: SHA256SUMS
  extra_files: [glob: dist/*-image-*, glob: dist/lbctl.yaml]
