# Programs from conda-forge that tests run against. A target that needs one depends on
# $(call conda,NAME,VERSION)/ready, and finds the program in bin/ beside that.

MICROMAMBA ?= micromamba
conda = $(CACHE)/conda/$(1)/$(2)

$(CACHE)/conda/%/ready:
	@command -v $(MICROMAMBA) >/dev/null || { \
		echo "This needs $(*D) $(*F) from conda-forge, and $(MICROMAMBA) to install it." >&2; \
		echo "Put micromamba on PATH, or name it: make MICROMAMBA=/path/to/micromamba" >&2; exit 1; }
	rm -rf "$(@D)"
	$(MICROMAMBA) create --yes --quiet --prefix "$(@D)" --override-channels --channel conda-forge "$(*D)=$(*F)"
	touch "$@"
