// Package chaos holds tests only. It runs a client against the emulator through
// seeded schedules of faults, events, calls and watches, on the fake clock, and
// judges the record of each run by the library's promises.
//
//	go test ./internal/chaos                                       a quick slice
//	go test ./internal/chaos -run Chaos -schedules 10000 -seed 1   many
//	go test ./internal/chaos -run Chaos -only crowd                those of one kind
//	go test ./internal/chaos -run Chaos -schedules 1 -seed 42 -v   one, with its timeline
//	go test ./internal/chaos -run Soak -soak 168h -v               a week
//	go test ./internal/chaos -run '^$' -bench .                    cost against size
//
// A run plays the seeds from -seed on, one at a time. To use several cores, give
// each process a range of its own and -cpu 1.
//
// A seed fixes the schedule. It does not fix the client's jitter or the order of
// goroutines, so a failure may take -count to come again.
package chaos
