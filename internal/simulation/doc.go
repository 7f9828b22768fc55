// Package simulation has only tests. They play a training job through seeded
// schedules of faults, in one goroutine: package plan decides, package step
// closes steps and orders their sums, and the network, the board, the vault and
// the parameters are models small enough for thousands of schedules a minute.
package simulation
