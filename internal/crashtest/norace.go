//go:build !race

package crashtest

const slowdown = 1
