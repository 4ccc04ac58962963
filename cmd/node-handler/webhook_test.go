package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/imds"
)

// A receiver stands for the network, and answers with each status in turn. Zero is no answer.
type receiver struct {
	statuses []int
	requests chan *http.Request
}

func (r *receiver) RoundTrip(request *http.Request) (*http.Response, error) {
	r.requests <- request
	status := r.statuses[0]
	r.statuses = r.statuses[min(1, len(r.statuses)-1):]
	if status == 0 {
		return nil, errors.New("connection refused")
	}
	return &http.Response{StatusCode: status, Header: http.Header{"Location": {"http://elsewhere.test"}}, Body: http.NoBody}, nil
}

func testWebhook(t testing.TB, template string, statuses ...int) (*webhook, chan *http.Request) {
	w, err := newWebhook(config{
		webhookURL: "https://chat.test/secret\n", webhookHeaders: "Authorization: Bearer a:b\r\nX-Team: x\n", webhookTemplate: template,
	})
	require.NoError(t, err)
	r := &receiver{statuses: statuses, requests: make(chan *http.Request, 1000)}
	w.client.Transport = r
	return w, r.requests
}

func TestWebhookRequest(t *testing.T) {
	w, requests := testWebhook(t, defaultTemplate, http.StatusNoContent)
	require.NoError(t, w.post(t.Context(), report{node: "n", message: "Hello"}))
	request := <-requests
	body, _ := io.ReadAll(request.Body)
	assert.JSONEq(t, `{"text":"n: Hello"}`, string(body))
	assert.Equal(t, "https://chat.test/secret", request.URL.String())
	assert.Equal(t, http.Header{"Authorization": {"Bearer a:b"}, "X-Team": {"x"}, "Content-Type": {"application/json"}}, request.Header)
}

func TestTemplateCanSkipReports(t *testing.T) {
	w, requests := testWebhook(t, `{{if eq .Reason "Drained"}}{"text":"done"}{{end}}`+"\n", http.StatusOK)
	require.NoError(t, w.post(t.Context(), report{reason: reasonCordoned}))
	assert.Empty(t, requests)
	require.NoError(t, w.post(t.Context(), report{reason: reasonDrained}))
	assert.Len(t, requests, 1)
}

func TestBadWebhookIsRefusedAtTheStart(t *testing.T) {
	for _, test := range []struct{ url, headers, template, want string }{
		{url: "chat.test/secret", want: "--webhook-url"},
		{url: "http://a b/secret", want: "--webhook-url"},
		{headers: "Bearer secret", want: "--webhook-headers"},
		{template: "{{.Node", want: "unclosed action"},
		{template: `{"a":"{{.InstanceID}}"}`, want: "InstanceID"},
		{template: `{"a":{{.Message}}}`, want: "not JSON"},
		{template: `{{if eq .Reason "Drained"}}{"a":"{{.Nod}}"}{{end}}`, want: "Nod"},
	} {
		_, err := newWebhook(config{webhookURL: cmp.Or(test.url, "http://chat.test/secret"), webhookHeaders: test.headers, webhookTemplate: test.template})
		require.ErrorContains(t, err, test.want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestReportsAreRetriedAndThenCounted(t *testing.T) {
	for _, test := range []struct {
		name           string
		statuses       []int
		sent, requests int
		lost           string
	}{
		{name: "passing failure", statuses: []int{500, 0, 200}, sent: 1, requests: 3},
		{name: "no answer", statuses: []int{0}, sent: 1, requests: 5, lost: "1"},
		{name: "redirect", statuses: []int{307}, sent: 1, requests: 5, lost: "1"},
		{name: "more than the queue holds", statuses: []int{500, 200}, sent: 70, requests: 66, lost: "5"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w, requests := testWebhook(t, defaultTemplate, test.statuses...)
				status := newStatusSource()
				m, err := newMetrics(status, readiness{status: status, rights: newRights(nil, config{}, nil), node: new(node)})
				require.NoError(t, err)
				var log strings.Builder
				r := &reporter{queues: map[string]queue[report]{}, metrics: m, log: slog.New(slog.NewTextHandler(&log, nil))}
				r.addDestination("webhook", w.post)
				defer close(r.queues["webhook"].work)

				start := time.Now()
				for range test.sent {
					r.send(reasonDrained, imds.Event{}, "Hello")
					synctest.Wait()
				}
				assert.Zero(t, time.Since(start), "sending never waits")
				time.Sleep(time.Minute)
				synctest.Wait()
				assert.Len(t, requests, test.requests)
				assert.NotContains(t, log.String(), "secret")

				page := httptest.NewRecorder()
				m.page.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
				_, rest, _ := strings.Cut(page.Body.String(), `cloudmeta_node_lost_reports_total{destination="webhook"} `)
				lost, _, _ := strings.Cut(rest, "\n")
				assert.Equal(t, test.lost, lost)
			})
		})
	}
}

func FuzzServiceTextStaysText(f *testing.F) {
	f.Add(`", "channel": "#all`)
	f.Add("\\\n\x00\xff{{.Node}}")
	w, _ := testWebhook(f, `{"id":"{{.EventID}}","code":"{{.Code}}","why":"{{.Description}}","text":"{{.Message}}"}`)
	f.Fuzz(func(t *testing.T, text string) {
		body, err := w.render(report{message: text, event: imds.Event{ID: text, Code: text, Description: text}})
		require.NoError(t, err)
		var got map[string]string
		require.NoError(t, json.Unmarshal(body, &got))
		want := string([]rune(text)) // JSON replaces each byte that is not UTF-8.
		assert.Equal(t, map[string]string{"id": want, "code": want, "why": want, "text": want}, got)
	})
}
