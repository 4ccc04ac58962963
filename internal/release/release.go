// Package release tells a program which version it is.
package release

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is set by the linker, as .goreleaser.yaml says.
var version string

// Version returns the version of the release. For any other build, it returns the one
// that Go gave the module.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(unknown)"
}

// Describe returns the version, and the Go release and platform of the build.
func Describe() string {
	return fmt.Sprintf("%s %s %s/%s", Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
