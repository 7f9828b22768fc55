# The C library: building, installing and testing it.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include

C_OUT := out/c
C_VERSION := $(shell sed -n 's/^.define GRADMESH_VERSION "\(.*\)"/\1/p' include/gradmesh.h)

# The 1 is the ABI's, and never changes. Without a list, Go's runtime would export its own symbols too.
ifeq ($(shell uname),Darwin)
C_LINK_NAME := libgradmesh.dylib
C_SONAME := libgradmesh.1.dylib
C_LDFLAGS := -Wl,-install_name,@rpath/$(C_SONAME),-exported_symbol,_gradmesh_*
else
C_LINK_NAME := libgradmesh.so
C_SONAME := libgradmesh.so.1
C_LDFLAGS := -Wl,-soname,$(C_SONAME),--version-script=exports.map
endif

.PHONY: library install test-c

library:
	CGO_ENABLED=1 go build -buildmode=c-shared -ldflags='-extldflags=$(C_LDFLAGS)' -o $(C_OUT)/$(C_SONAME) ./cmd/libgradmesh
	ln -sf $(C_SONAME) $(C_OUT)/$(C_LINK_NAME)
	go build -o $(C_OUT)/gradmesh ./cmd/gradmesh

# The folders' names go through the environment, so that the shell takes them as text.
install: export DESTDIR := $(DESTDIR)
install: export BINDIR := $(BINDIR)
install: export LIBDIR := $(LIBDIR)
install: export INCLUDEDIR := $(INCLUDEDIR)
install: library
	install -d "$$DESTDIR$$BINDIR" "$$DESTDIR$$LIBDIR/pkgconfig" "$$DESTDIR$$INCLUDEDIR"
	install -m 755 $(C_OUT)/gradmesh "$$DESTDIR$$BINDIR"
	install -m 755 $(C_OUT)/$(C_SONAME) "$$DESTDIR$$LIBDIR"
	ln -sf $(C_SONAME) "$$DESTDIR$$LIBDIR/$(C_LINK_NAME)"
	install -m 644 include/gradmesh.h "$$DESTDIR$$INCLUDEDIR"
	{ printf '%s\n' "libdir=$$LIBDIR" "includedir=$$INCLUDEDIR" | sed 's/[^[:alnum:]/=._-]/\\&/g' && \
		echo 'Version: $(C_VERSION)' && cat cmd/libgradmesh/gradmesh.pc.in; } > $(C_OUT)/gradmesh.pc
	install -m 644 $(C_OUT)/gradmesh.pc "$$DESTDIR$$LIBDIR/pkgconfig"

# The tests install the library, and compile programs against it. Go cannot tell when those have changed.
test-c: library
	go test -count=1 -tags ctest ./internal/ctest
