# Tests against the real parts that a cluster has: an S3 server, etcd, kube-apiserver and Slurm.

SEAWEED := $(call conda,seaweedfs,4.18)
KUBERNETES := $(call conda,kubernetes-server,1.34.3)
KUBECTL := $(call conda,kubernetes-client,1.34.3)
SLURM := $(CACHE)/slurm

# Slurm's daemons set their groups, which a user namespace forbids. So its test needs root.
DEPLOY_ISOLATE ?= unshare $(if $(filter 0,$(shell id -u)),,--map-root-user) --net --pid --fork --kill-child --mount-proc --uts

.PHONY: test-deploy

# The tests have a network with nothing but loopback, and their daemons end with them. RUN picks some: make test-deploy RUN=S3
test-deploy: $(addsuffix /ready,$(SEAWEED) $(ETCD) $(KUBERNETES) $(KUBECTL) $(SLURM))
	go build -o out/deploy/gradmesh ./cmd/gradmesh
	PATH="$(CURDIR)/out/deploy:$(SEAWEED)/bin:$(ETCD)/usr/bin:$(KUBERNETES)/bin:$(KUBECTL)/bin:$$PATH" SLURM_ROOT="$(SLURM)" \
		go test -count=1 -tags deploy -run '$(RUN)' -exec '$(DEPLOY_ISOLATE)' -timeout 30m ./deploy

# Debian's packages are only unpacked, with whatever they need that the system lacks, so no service is set up.
$(SLURM)/ready:
	rm -rf "$(@D)" && mkdir -p "$(@D)/debs/partial"
	apt-get install --yes --quiet=2 --download-only --reinstall --no-install-recommends -o Debug::NoLocking=1 -o Dir::Cache::archives="$(@D)/debs" \
		slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2
	for deb in "$(@D)"/debs/*.deb; do dpkg --extract "$$deb" "$(@D)" || exit; done
	rm -r "$(@D)/debs" && touch "$@"
