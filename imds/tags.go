package imds

import (
	"context"
	"maps"
)

// Tags are the keys and values that a machine's owner has put on it.
type Tags struct {
	Values map[string]string
	Freshness
}

// Tags returns the machine's tags: on GCP its custom metadata, and on OpenStack
// its properties. They are cached for a minute, and served stale during a
// failure, as in [Client.Instance]. If the cloud hides them, the error is [ErrNotFound].
func (c *Client) Tags(ctx context.Context) (Tags, error) {
	tags, err := c.tags.get(ctx)
	tags.Values = maps.Clone(tags.Values)
	return tags, err
}

func (c *Client) newTagsCache() *cachedValue[Tags] {
	return &cachedValue[Tags]{
		client: c, op: "tags", lifetime: c.options.Cache.Tags, optional: true,
		freshness: func(t *Tags) *Freshness { return &t.Freshness },
		service:   withNotFoundCheck(withPartwayCheck(validated(c.provider.Tags, checkTags))),
		local:     validated(c.provider.Local.Tags, checkTags),
	}
}

func checkTags(values map[string]string) (Tags, error) {
	if len(values) > MaxTags {
		return Tags{}, overLimit(MaxTags, "tags")
	}
	if values == nil {
		values = map[string]string{}
	}
	return Tags{Values: values}, nil
}
