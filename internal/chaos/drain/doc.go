// Package drain holds tests only. It runs package handler on an emulated machine
// through seeded schedules of events, service faults, failing drains, a broken store,
// crashes and reboots, on the fake clock, and judges each run by the handler's promises.
//
//	go test ./internal/chaos/drain                             a quick slice
//	go test ./internal/chaos/drain -schedules 5000 -seed 1     many
//	go test ./internal/chaos/drain -schedules 1 -seed 42 -v    one, with its timeline
//
// A seed fixes the schedule. It does not fix the client's jitter or the order of
// goroutines, so a failure may take -count to come again.
package drain
