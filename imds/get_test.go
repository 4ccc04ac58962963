package imds_test

import (
	"net/url"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

func TestGetKeepsAPathAsText(t *testing.T) {
	onAWS(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		for _, path := range []string{"/a?b=c", "/a#b", "//evil.invalid/a", "/a\r\nX-Evil: 1", "/a%2Fb", "/a b@c", "/ü"} {
			tb.Is(t, tb.Err(client.Get(t.Context(), path)), imds.ErrNotFound)
			requests := server.Requests()
			last := requests[len(requests)-1]
			if last.Path != path || len(last.Query) > 0 || last.Header.Get("X-Evil") != "" {
				t.Errorf("%q was sent as %+v", path, last)
			}
		}
		tb.Is(t, tb.Err(client.Get(t.Context(), "/latest/../x")), imds.ErrInvalid)
		tb.Equal(t, string(tb.Must(client.Get(t.Context(), idPath[1:]))(t)), server.Machine().ID)
		tb.Serve(server, "/page", "<html> \n")
		tb.Equal(t, string(tb.Must(client.Get(t.Context(), "/page"))(t)), "<html> \n")
	})
}

func TestGetQuery(t *testing.T) {
	for name, tc := range map[string]struct {
		provider func() imds.Provider
		server   func() *imdstest.Server
		path     string
		query    url.Values
		want     url.Values
	}{
		"replaces the provider's parameter": {
			provider: func() imds.Provider { return azure.Provider(nil) }, server: imdstest.NewAzure,
			path: "/metadata/instance", query: url.Values{"api-version": {"2021-02-01"}},
			want: url.Values{"api-version": {"2021-02-01"}},
		},
		"keeps the provider's others": {
			provider: func() imds.Provider { return azure.Provider(nil) }, server: imdstest.NewAzure,
			path: "/metadata/instance/compute/name", query: url.Values{"api-version": {"2021-02-01"}},
			want: url.Values{"api-version": {"2021-02-01"}, "format": {"text"}},
		},
		"keeps a value as text": {
			provider: func() imds.Provider { return gcp.Provider(nil) }, server: imdstest.NewGCP,
			path: "/computeMetadata/v1/instance/", query: url.Values{"recursive": {"true"}, "x": {"a&b=c #", "2"}},
			want: url.Values{"recursive": {"true"}, "x": {"a&b=c #", "2"}},
		},
		"is not sent with the token request": {
			provider: func() imds.Provider { return aws.Provider(nil) }, server: imdstest.NewAWS,
			path: idPath, query: url.Values{"x": {"1"}},
			want: url.Values{"x": {"1"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := tc.server()
				body, err := tb.Client(t, tc.provider(), server).GetQuery(t.Context(), tc.path, tc.query)
				require.NoError(t, err)
				assert.NotEmpty(t, body)
				sent := make(map[string]url.Values)
				for _, r := range server.Requests() {
					if len(r.Query) > 0 {
						sent[r.Path] = r.Query
					}
				}
				assert.Equal(t, map[string]url.Values{tc.path: tc.want}, sent)
			})
		})
	}
}

func TestGetsShareARequestOnlyIfTheirQueriesAreTheSame(t *testing.T) {
	onAWS(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Path: idPath, Effect: imdstest.Delay(100 * ms)})
		var running sync.WaitGroup
		for _, value := range []string{"1", "2", "2"} {
			running.Go(func() { assert.NoError(t, tb.Err(client.GetQuery(t.Context(), idPath, url.Values{"x": {value}}))) })
		}
		running.Wait()
		var sent []string
		for _, r := range server.Requests() {
			sent = append(sent, r.Query["x"]...)
		}
		assert.ElementsMatch(t, []string{"1", "2"}, sent)
	})
}

func TestAQueryThatWaitsForAChangeIsSentOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewGCP()
		client := tb.Client(t, gcp.Provider(nil), server)
		time.AfterFunc(30*time.Second, func() { tb.Must(server.Preempt(0))(t) })
		body, err := client.GetQuery(tb.Deadline(t, time.Minute), "/computeMetadata/v1/instance/preempted", url.Values{"wait_for_change": {"true"}})
		require.NoError(t, err)
		assert.Equal(t, "TRUE", string(body))
		assert.Len(t, server.Requests(), 1)
	})
}

func TestAQuietLongPollOpensNoBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := tb.Client(t, gcp.Provider(nil), imdstest.NewGCP())
		_, err := client.GetQuery(tb.Deadline(t, time.Minute), "/computeMetadata/v1/instance/preempted", url.Values{"wait_for_change": {"true"}})
		tb.Is(t, err, imds.ErrTimeout)
		synctest.Wait()
		assert.False(t, client.Health().Metadata.Open)
	})
}

func TestAnOrdinaryQueryIsHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewGCP()
		server.Inject(imdstest.Fault{Effect: imdstest.Hang(), Count: 1})
		client := tb.Client(t, gcp.Provider(nil), server)
		tb.Takes(t, 250*ms, 250*ms, func() {
			tb.Must(client.GetQuery(t.Context(), "/computeMetadata/v1/instance/", url.Values{"recursive": {"true"}}))(t)
		})
	})
}
