// Package bench holds the benchmarks behind the cost table. The fake runs in
// another process, so the allocations are the client's alone.
//
//	go test ./bench -run '^$' -bench Cached -count 10 > cached.txt
//	go test ./bench -run '^$' -bench Uncached -cpu 1 -count 10 > uncached.txt
//	benchstat -col /client uncached.txt
package bench
