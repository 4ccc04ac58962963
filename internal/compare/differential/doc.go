// Package differential tests that the official clients read the same values from
// the emulator as cloudmeta does, that the adapters work with the newest SDKs, and
// that otelimds follows the newest semantic conventions.
//
// No test is parallel, since Google's and Azure's clients keep state for the
// whole process.
package differential
