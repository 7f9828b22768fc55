# Tests against a standalone etcd, and of whole clusters under faults.

WITH_ETCD := ETCD_BIN="$(ETCD)/usr/bin"

# SEEDS picks schedules: make chaos SEEDS=7,20-29. They mostly wait, so several run side by side.
SIDE_BY_SIDE ?= 8
CHAOS = $(WITH_ETCD) go test -C internal/chaos -tags chaos -timeout 1h -parallel $(SIDE_BY_SIDE) -logs "$(CURDIR)/out/chaos" $(CHAOS_FLAGS)


test: test-etcd test-chaos

test-etcd: $(ETCD)/ready
	$(WITH_ETCD) go test -count=1 -tags standalone ./internal/cluster -run Standalone

test-chaos: $(ETCD)/ready
	$(CHAOS) -test.run Schedules

chaos: $(ETCD)/ready
	$(CHAOS) -test.run Schedules -seeds "$(or $(SEEDS),0-199)"
	$(if $(SEEDS),,$(CHAOS) -test.run Scale)

scale:
	$(CHAOS) -test.run Scale
