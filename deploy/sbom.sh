#!/usr/bin/env bash
# Lists an image's Debian packages and Go modules beside it, as CycloneDX:  sbom.sh ARCHIVE VERSION
set -euo pipefail

# The serial number and the time are optional, and would differ in each build.
SYFT_CHECK_FOR_APP_UPDATE=false SYFT_FILE_METADATA_SELECTION=none syft "oci-archive:$1" --source-name lbctl --source-version "$2" -o cyclonedx-json |
	jq 'del(.serialNumber, .metadata.timestamp)' >"${1%.tar}.cdx.json"
