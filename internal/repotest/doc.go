// Package repotest holds the tests of the repository as a whole: its import
// graph, its exported API and the code in its docs.
package repotest
