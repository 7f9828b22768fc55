// Package chaos holds the tests that train on real processes, each on a host of
// its own, through seeded faults. They need Linux and the build tag chaos; `make
// chaos` runs them.
package chaos
