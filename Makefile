VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
SUDO    := $(if $(filter 0,$(shell id -u)),,sudo)
# The lab's test binaries run as root, and keep it all in namespaces of their own.
LAB     := go test -tags lab -count=1 -v $(if $(SUDO),-exec $(SUDO))
# The lab itself decides how many scenarios the machine has room for.
SCENARIOS := $(LAB) -timeout 60m -parallel 1000 ./test/scenarios
UNITS   := -tags lab -parallel 16 ./cmd/... ./internal/... ./pkg/... ./test/simulator
export CGO_ENABLED ?= 0
# The linter's cache has absolute paths, so two checkouts cannot share one.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/bin/lint-cache

IMAGE   ?= lbctl:dev
ARCH    ?= $(shell go env GOARCH)
# A tag v1.2.3 makes the release 1.2.3.
export RELEASE_VERSION ?= $(or $(patsubst v%,%,$(shell git describe --tags --exact-match --match 'v*' 2>/dev/null)),0.0.0-g$(shell git rev-parse --short=12 HEAD 2>/dev/null))
export REGISTRY ?= localhost

.PHONY: histories simulate simulate-large mutants image release dist test-deploy test-neighbours build unit lint test test-long test-native scenarios chaos bench fuzz demo demo-down lab native-lab clean

build: ## the static bin/lbctl
	go build -ldflags '-X main.version=$(VERSION)' -o bin/lbctl ./cmd/lbctl

image: ## dist/lbctl-image-ARCH.tar, which has the image IMAGE
	mkdir -p dist
	GOARCH=$(ARCH) go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o bin/image/lbctl ./cmd/lbctl
	deploy/image.sh bin/image/lbctl $(ARCH) $(IMAGE) dist/lbctl-image-$(ARCH).tar

release: ## archives, images, SBOMs, the chart, the manifest and their checksums, in dist/
	test/setup.sh release
	PATH=$(CURDIR)/bin/tools/bin:$$PATH goreleaser release --config deploy/goreleaser.yaml --snapshot --clean --parallelism 1

dist: release

unit: ## unit tests; they need no privilege and no set-up
	go test ./...

lint:
	test/setup.sh lint
	go vet -tags lab ./...
	bin/tools/bin/golangci-lint run ./...
	cd test/etcd && go vet ./... && ../../bin/tools/bin/golangci-lint run --config ../../.golangci.yml ./...

# With these, "make test" would pass half an hour on two cores under emulation.
LONG := TestConnectionsOutliveAnyHistory|TestAThousandLocalServices|TestChaos/forwarding|TestSteadyChange|TestAFloodOf|TestDSRLife|TestDSRDropsNoSYN|TestDSRSendsNoFlowBack|TestDSRFallsBackToNAT|TestDSRThroughATunnel|TestTheTunnelIsSigned|TestASwitchThatDrops|TestAClientKeepsItsPod|TestConnectionsToADrainingPod|TestANodeForgets
LONG := $(LONG)|TestDSRBesideWireGuard|TestAReusedPort|TestHoldersDieBesideTheRelease|TestManyNodesHearTheRelease|TestConnectionsThatEndOnTheHolder
LONG := $(LONG)|TestFirewalld|TestBesideCalico|TestBesideCilium|TestControlPlaneVIP|TestLocalServicesShare|TestElectionWithForwarding
LONG := $(LONG)|TestDSR\b/overlay|TestDriftIsRepaired/legacy|TestOtherPortsAreClosed/legacy|TestSwitchFromKeepalivedVIP|TestHalfDeadHolder/loses_its_routes
test: lint lab simulate ## every check but the long scenarios
	CGO_ENABLED=1 go test -race $(UNITS)
	$(MAKE) --no-print-directory scenarios SKIP='$(LONG)'

test-long: ## the long scenarios
	$(MAKE) --no-print-directory scenarios RUN='$(LONG)'

test-native: native-lab $(if $(RUN),,simulate) ## the tests without QEMU: unit tests, and the scenarios that need no IPVS
	test/setup.sh manifests
	$(if $(RUN),,go test $(UNITS))
	$(SCENARIOS) -short -run '$(RUN)'

scenarios: lab ## the lab's scenarios; RUN=Pattern picks some
	test/setup.sh manifests
	test/setup.sh released
	$(SCENARIOS) -run '$(RUN)' -skip '$(SKIP)'

test-deploy: lab release ## the release: its image and chart under a real kubelet, and its binaries
	test/setup.sh kubelet
	test/setup.sh manifests
	test/setup.sh released
	test/deploy/prepare.sh
	$(LAB) -timeout 30m ./test/deploy -run '$(RUN)'

# It loads and removes modules, so its nodes always run in a guest.
test-neighbours: export LBCTL_LAB_GUEST = 1
test-neighbours: lab ## beside the real flannel, kube-network-policies and MetalLB, and with keepalived 2.3.3 or later
	test/setup.sh neighbours
	PATH=$(CURDIR)/bin/tools/new-keepalived/bin:$$PATH go test -count=1 -tags lab -parallel 16 ./test/simulator -run TestContractOfKeepalived
	$(LAB) -timeout 30m ./test/neighbours -run '$(RUN)'

HISTORIES ?= 1000
simulate: ## seeded fault histories of whole agents; SEED=n HISTORIES=1 replays one
	go test -count=1 -v -timeout 0 ./test/simulator -run TestHistories -seed $(or $(SEED),1) -histories $(HISTORIES) -nodes $(or $(NODES),0)

simulate-large: ## one simulated cluster of NODES=1000 agents
	go test -count=1 -v -timeout 0 ./test/simulator -run TestALargeCluster -nodes $(or $(NODES),1000)

mutants: ## breaks rules on purpose, and lists the first histories that notice
	test/simulator/mutants.sh

STEPS ?= 200
chaos: lab ## random faults under traffic; SEED=n replays a run
	$(LAB) -timeout 0 ./test/scenarios -run TestChaos -chaos.steps $(STEPS) -chaos.seed $(or $(SEED),0)

histories: lab ## random changes of pods under 1,000 open connections, each followed by a fault
	$(LAB) -timeout 0 ./test/scenarios -run TestConnectionsOutliveAnyHistory -history.rounds $(STEPS) -history.seed $(or $(SEED),0)

ROUNDS ?= 5
SATURATE ?= 10m
bench: lab ## every figure; PUBLISH=1 puts them in docs/
	$(if $(RUN),,rm -f bin/bench.json)
	test/setup.sh released
	test/setup.sh metallb
	go build -o bin/floor ./test/bench/floor
	$(LAB) -timeout 0 ./test/bench -run '$(RUN)' -rounds $(ROUNDS) -saturate $(SATURATE) $(FLAGS)
	$(if $(RUN),,$(MAKE) --no-print-directory histories)
	$(if $(PUBLISH),! test -e bin/failover.svg || cp bin/failover.svg docs/)
	$(if $(RUN),true,go test -run '^$$' -bench . -benchmem -benchtime 300ms -count $(ROUNDS) ./internal/... ./pkg/...) >bin/bench.txt
	go run ./test/bench/report $(if $(PUBLISH),-publish)

fuzz: lab
	go test -tags lab ./internal/forward/haproxy -run '^$$' -fuzz FuzzRender -fuzztime 1m
	go test ./internal/config -run '^$$' -fuzz FuzzParse -fuzztime 1m

demo: lab ## three nodes, one VIP, one failure; BGP=1 puts them behind a router; KEEP=1 leaves the lab up
	@$(SUDO) bin/lab demo $(if $(filter-out 0,$(KEEP)),--keep) $(if $(filter-out 0,$(BGP)),--bgp)

demo-down:
	@$(SUDO) bin/lab down

native-lab: build
	test/setup.sh native
	go build -o bin/labd ./test/lab/labd

lab: native-lab
	test/setup.sh lab
	go build -o bin/lab ./test/demo

clean:
	rm -rf bin dist
