# Set the repository's variable REGISTRY, as in registry.example/team, and its secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-latest
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - run: ': "${REGISTRY:?set the variable REGISTRY of this repository}"'
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - run: make release
      - name: Push the image and the chart
        env:
          LOGIN: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          buildah login --username "$LOGIN" --password-stdin "${REGISTRY%%/*}" <<<"$PASSWORD"
          helm registry login --username "$LOGIN" --password-stdin "${REGISTRY%%/*}" <<<"$PASSWORD"
          deploy/publish.sh "$REGISTRY" "${GITHUB_REF_NAME#v}"
      - name: Attach the files to the tag
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/lbctl-* dist/lbctl.yaml dist/SHA256SUMS
