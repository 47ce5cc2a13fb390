//go:build race

package crashtest

// slowdown thins out the samples of a quick run, since the race detector makes each case slower.
const slowdown = 8
