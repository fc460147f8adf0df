version: "2"
run:
  build-tags: [lab]
  timeout: 15m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, intrange, misspell, nilerr, nolintlint, revive, thelper, unconvert, unparam, usestdlibvars, wastedassign]
  settings:
    depguard:
      rules:
        # The nouns and the decisions need nothing but each other.
        pure:
          files: ["**/internal/model/**", "**/internal/plan/**", "**/internal/announce/vrrp/policy/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/lbctl/lbctl/internal/model
        # The parser and the exported packages know the nouns at most.
        config:
          files: ["**/internal/config/**", "**/pkg/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lbctl/lbctl/internal/model
            - github.com/lbctl/lbctl/internal/linux/watchdog
          deny:
            - {pkg: github.com/lbctl/lbctl/internal, desc: see the source map in docs/architecture.md}
        # Sources give config, and know nothing of what is done with it.
        source:
          files: ["**/internal/source/**", "**/internal/ipam/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lbctl/lbctl/internal/model
            - github.com/lbctl/lbctl/internal/config
            - github.com/lbctl/lbctl/internal/source$
            - github.com/lbctl/lbctl/internal/metrics
            - github.com/lbctl/lbctl/internal/state
            - github.com/lbctl/lbctl/internal/wake
          deny:
            - {pkg: github.com/lbctl/lbctl/internal, desc: see the source map in docs/architecture.md}
        # The loop sees drivers only as a Forwarder and an Announcer.
        controller:
          files: ["**/internal/controller/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lbctl/lbctl/internal/model
            - github.com/lbctl/lbctl/internal/config
            - github.com/lbctl/lbctl/internal/plan
            - github.com/lbctl/lbctl/internal/source$
            - github.com/lbctl/lbctl/internal/ipam
            - github.com/lbctl/lbctl/internal/health
            - github.com/lbctl/lbctl/internal/metrics
            - github.com/lbctl/lbctl/internal/state
            - github.com/lbctl/lbctl/internal/wake
          deny:
            - {pkg: github.com/lbctl/lbctl/internal, desc: see the source map in docs/architecture.md}
        # Forwarders, probes, heartbeats and leases know neither the loop nor each other.
        forward:
          files: ["**/internal/forward/**", "**/internal/health/**", "**/internal/peer/**", "**/internal/dhcp/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lbctl/lbctl/internal/model
            - github.com/lbctl/lbctl/internal/linux
            - github.com/lbctl/lbctl/internal/metrics
            - github.com/lbctl/lbctl/internal/state
            - github.com/lbctl/lbctl/internal/wake
          deny:
            - {pkg: github.com/lbctl/lbctl/internal, desc: see the source map in docs/architecture.md}
        # Announcers know no forwarder.
        announce:
          files: ["**/internal/announce/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lbctl/lbctl/internal/model
            - github.com/lbctl/lbctl/internal/linux
            - github.com/lbctl/lbctl/internal/peer
            - github.com/lbctl/lbctl/internal/announce
            - github.com/lbctl/lbctl/internal/metrics
            - github.com/lbctl/lbctl/internal/state
            - github.com/lbctl/lbctl/internal/wake
          deny:
            - {pkg: github.com/lbctl/lbctl/internal, desc: see the source map in docs/architecture.md}
        # The lowest layer knows nothing of lbctl.
        linux:
          files: ["**/internal/linux/**", "**/internal/state/**", "**/internal/wake/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lbctl/lbctl/internal/linux
          deny:
            - {pkg: github.com/lbctl/lbctl/internal, desc: see the source map in docs/architecture.md}
        # Only the commands use the wiring.
        agent:
          files: ["**/internal/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/lbctl/lbctl/internal/agent, desc: see the source map in docs/architecture.md}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/lbctl/lbctl]
