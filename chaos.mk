# Tests against a standalone etcd, and of whole clusters under faults.

ETCD := $(call conda,etcd,3.4.16)
WITH_ETCD := ETCD_BIN="$(ETCD)/bin"

.PHONY: test-etcd

test: test-etcd

test-etcd: $(ETCD)/ready
	$(WITH_ETCD) go test -count=1 -tags standalone ./internal/cluster -run Standalone
