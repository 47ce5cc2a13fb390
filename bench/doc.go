// Package bench holds shale's benchmarks, one file for each package.
//
//	go test -run '^$' -bench . ./bench
//	go test -run '^$' -bench 'LogAppend/never' ./bench
//
// The stores are made in the temporary folder, so point TMPDIR at the disk that you care about.
// The flag -scale 10 makes the stores that are read or opened ten times as large.
// The module in the folder peers runs the same kinds of job beside other stores.
package bench
