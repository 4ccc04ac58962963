// Package catalog answers the command's questions about clouds from their
// providers, so that the command needs no knowledge of any one cloud.
package catalog

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/cloudmeta/cloudmeta/imds"
)

// A Catalog holds the providers that the command knows, in the order of detection.
type Catalog []imds.Provider

// Find returns the provider that has this name or alias, in any letter case.
func (c Catalog) Find(name string) (imds.Provider, bool) {
	cloud := imds.ParseCloud(name)
	for _, p := range c {
		if p.Cloud == cloud || slices.Contains(p.About.Aliases, string(cloud)) {
			return p, true
		}
	}
	return imds.Provider{}, false
}

// Provider returns a cloud's provider, or the zero value if there is none.
func (c Catalog) Provider(cloud imds.Cloud) imds.Provider {
	for _, p := range c {
		if p.Cloud == cloud {
			return p
		}
	}
	return imds.Provider{}
}

// Where returns the providers for which keep is true.
func (c Catalog) Where(keep func(imds.Provider) bool) Catalog {
	return slices.DeleteFunc(slices.Clone(c), func(p imds.Provider) bool { return !keep(p) })
}

// Names returns the clouds' names as users type them, sorted.
func (c Catalog) Names() []string {
	var names []string
	for _, p := range c {
		names = append(names, string(p.Cloud))
	}
	slices.Sort(names)
	return names
}

// Titles returns the clouds' names as prose spells them, in the order of Names.
func (c Catalog) Titles() []string {
	var titles []string
	for _, name := range c.Names() {
		titles = append(titles, Title(c.Provider(imds.Cloud(name))))
	}
	return titles
}

// Title returns the name of a provider's cloud as prose spells it.
func Title(p imds.Provider) string { return cmp.Or(p.About.Name, string(p.Cloud)) }

// Or joins words into a list such as "a, b or c".
func Or(words []string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}

// The doctor's verdicts that other commands act on too.
const (
	// VerdictHopLimit is for a service that answers reads, but whose answers to
	// token requests never arrive.
	VerdictHopLimit = "hop_limit"
	// VerdictEventsSlow is for a feed that is known to take long over an answer.
	VerdictEventsSlow = "events_slow"
)

// Explain returns a verdict and its advice if err is one that its cloud's provider
// has advice for, and zero values otherwise.
func (c Catalog) Explain(err error) (verdict string, _ imds.Advice) {
	var e *imds.Error
	if !errors.As(err, &e) {
		return "", imds.Advice{}
	}
	all := c.Provider(e.Cloud).About.Advice
	for _, verdict := range slices.Sorted(maps.Keys(all)) {
		if advice := all[verdict]; advice.Err != nil && errors.Is(err, advice.Err) {
			return verdict, advice
		}
	}
	return "", imds.Advice{}
}
