package imds

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"time"
)

// assignIDs returns a copy of the events in which each has a kind, and an ID of its
// own. Exact repeats are dropped.
//
// Services can give different events the same ID, or none. One of them gets the plain
// ID: the one that had it before, or else the first of this machine's own. Each other
// gets an ID made from its content, which it keeps for as long as it is known.
func assignIDs(feed string, read []Event, known map[string]Event) []Event {
	events := slices.Clone(read)
	var previousOwners, own, foreign []*Event
	for i := range events {
		e := &events[i]
		e.Kind = cmp.Or(e.Kind, KindOther)
		e.ID = cmp.Or(e.ID, feed+"-"+cmp.Or(e.Code, string(e.Kind)))
		switch {
		case e.Foreign:
			foreign = append(foreign, e)
		case contentOf(known[labelValue(e.ID)]) == contentOf(*e):
			previousOwners = append(previousOwners, e)
		default:
			own = append(own, e)
		}
	}
	takenIDs, takenContents := make(map[string]bool), make(map[string]bool)
	for _, e := range slices.Concat(previousOwners, own, foreign) {
		plain, distinct := labelValue(e.ID), withHash(e.ID, e.ID+contentOf(*e))
		_, keepsDistinct := known[distinct]
		switch {
		case takenContents[distinct]:
			e.ID = ""
		case takenIDs[plain] || keepsDistinct:
			e.ID = distinct
		default:
			e.ID = plain
		}
		takenIDs[e.ID], takenContents[distinct] = true, true
	}
	return slices.DeleteFunc(events, func(e Event) bool { return e.ID == "" })
}

// contentOf returns what tells apart two events with one ID.
func contentOf(e Event) string {
	if e.Estimated {
		e.NotBefore = time.Time{} // It differs from one reading to the next.
	}
	return fmt.Sprint(e.Kind, e.Code, e.NotBefore.Unix(), e.Resources, e.Foreign)
}

// labelValue returns id if it is a valid Kubernetes label value. Otherwise it
// returns one that is, with a hash that keeps different IDs apart.
func labelValue(id string) string {
	const maxLength = 63
	if id != "" && id == labelCharacters(id) && len(id) <= maxLength {
		return id
	}
	return withHash(id, id)
}

// withHash returns a label value made of the start of id and a hash of text.
func withHash(id, text string) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(text))
	return strings.TrimLeft(fmt.Sprintf("%.46s-%016x", labelCharacters(id), hash.Sum64()), "-")
}

func labelCharacters(id string) string {
	const punctuation = "-_."
	return strings.Trim(strings.Map(func(c rune) rune {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.ContainsRune(punctuation, c) {
			return c
		}
		return '-'
	}, id), punctuation)
}
