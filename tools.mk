# Programs that tests run against. A target depends on the file `ready` in a program's folder.

# Debian's packages, joined by +, are only unpacked. So they need no root, and set up no service.
ETCD := $(CACHE)/debian/etcd-server+etcd-client

$(CACHE)/debian/%/ready: APT = apt-get --quiet=2 -o Dir::State::Lists="$(@D)/apt/lists" -o Dir::Cache="$(@D)/apt"
$(CACHE)/debian/%/ready:
	rm -rf "$(@D)" && mkdir -p "$(@D)/apt/lists/partial"
	$(APT) update
	cd "$(@D)/apt" && $(APT) download $(subst +, ,$*) && for deb in *.deb; do dpkg-deb --extract "$$deb" .. || exit; done
	rm -r "$(@D)/apt" && touch "$@"

# From conda-forge: $(call conda,NAME,VERSION).
MICROMAMBA ?= micromamba
conda = $(CACHE)/conda/$(1)/$(2)

$(CACHE)/conda/%/ready:
	@command -v $(MICROMAMBA) >/dev/null || { \
		echo "This needs $(*D) $(*F) from conda-forge, and $(MICROMAMBA) to install it." >&2; \
		echo "Put micromamba on PATH, or name it: make MICROMAMBA=/path/to/micromamba" >&2; exit 1; }
	rm -rf "$(@D)"
	$(MICROMAMBA) create --yes --quiet --prefix "$(@D)" --override-channels --channel conda-forge "$(*D)=$(*F)"
	touch "$@"
