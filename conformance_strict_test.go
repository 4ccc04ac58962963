package cloudmeta_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

func TestStrictConformance(t *testing.T) {
	for _, c := range allClouds {
		t.Run(string(c.name), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				assert.NoError(t, imdstest.TestProviderStrict(func() (imds.Provider, *imdstest.Server) {
					server := c.server()
					_, _ = server.Preempt(time.Hour) // OpenStack has no events
					return c.provider(), server
				}))
			})
		})
	}
}

// Each of these providers passes TestProvider, and must go on passing it.
func TestOnlyStrictConformanceCatches(t *testing.T) {
	for _, tt := range []struct {
		name     string
		provider func(imds.Provider) imds.Provider // made from AWS's
		want     string
	}{
		{
			name: "an idle 404 believed without proof",
			provider: func(p imds.Provider) imds.Provider {
				p.Feeds = p.Feeds[:1]
				poll := p.Feeds[0].Poll
				p.Feeds[0].Poll = func(ctx context.Context, conn *imds.Conn) ([]imds.Event, error) {
					events, err := poll(ctx, conn)
					if errors.Is(err, imds.ErrNotFound) {
						return nil, nil
					}
					return events, err
				}
				return imds.Provider{Cloud: "trusting", Session: p.Session, Feeds: p.Feeds}
			},
			want: "in a watch, 404 on every read, watching spot, on a running client",
		},
		{
			name: "a time limit of the provider's own",
			provider: func(p imds.Provider) imds.Provider {
				userData := func(ctx context.Context, conn *imds.Conn) ([]byte, error) {
					ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
					defer cancel()
					return p.UserData(ctx, conn)
				}
				return imds.Provider{Cloud: "hasty", Session: p.Session, Source: imds.Source{UserData: userData}}
			},
			want: "UserData, a slow service, on a new client",
		},
	} {
		tb.Run(t, tt.name, func(t *testing.T) {
			setup := func() (imds.Provider, *imdstest.Server) {
				server := onAWS.server()
				_, _ = server.Preempt(time.Hour)
				return tt.provider(onAWS.provider()), server
			}
			assert.NoError(t, imdstest.TestProvider(setup))
			assert.ErrorContains(t, imdstest.TestProviderStrict(setup), tt.want)
		})
	}
}
