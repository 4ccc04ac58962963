package otelimds_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/trace"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/imds/otelimds"
)

const op = "cloud.provider=aws,cloudmeta.operation.name="

func TestSpanHasAttemptsAsEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.server.Inject(imdstest.Fault{Path: "ami-id", Effect: imdstest.Status(503), Count: 1})
		r.server.Inject(imdstest.Fault{Path: "ami-id", Effect: imdstest.Delay(125 * time.Millisecond)})
		ctx, parent := r.opts.TracerProvider.Tracer("app").Start(t.Context(), "parent")
		start := time.Now()
		must(r.client.Get(ctx, "/latest/meta-data/ami-id"))

		spans := r.spans.GetSpans()
		if len(spans) != 1 {
			t.Fatalf("%d spans, want 1", len(spans))
		}
		s := spans[0]
		if s.Name != "cloudmeta get" || s.SpanKind != trace.SpanKindClient || !s.Parent.Equal(parent.SpanContext()) || s.Status.Code != codes.Unset {
			t.Errorf("span = %+v", s)
		}
		got := []string{encode(s.Attributes...)}
		for _, e := range s.Events {
			got = append(got, e.Name+" "+encode(e.Attributes...))
		}
		want := []string{
			op + "get",
			"cloudmeta.attempt cloud.provider=aws,cloudmeta.attempt.duration=0,cloudmeta.operation.name=session," +
				"http.request.method=PUT,http.request.resend_count=0,http.response.status_code=200,url.path=/latest/api/token",
			"cloudmeta.attempt cloud.provider=aws,cloudmeta.attempt.duration=0,cloudmeta.operation.name=get,error.type=unavailable," +
				"http.request.method=GET,http.request.resend_count=0,http.response.status_code=503,url.path=/latest/meta-data/ami-id",
			"cloudmeta.attempt cloud.provider=aws,cloudmeta.attempt.duration=0.125,cloudmeta.operation.name=get," +
				"http.request.method=GET,http.request.resend_count=1,http.response.status_code=200,url.path=/latest/meta-data/ami-id",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
		r.wantSeries("cloudmeta.attempts", map[string]float64{
			op + "session,http.response.status_code=200":                    1,
			op + "get,error.type=unavailable,http.response.status_code=503": 1,
			op + "get,http.response.status_code=200":                        1,
		})
		for _, m := range r.collect() {
			if h, ok := m.Data.(metricdata.Histogram[float64]); ok && h.DataPoints[0].Sum != time.Since(start).Seconds() {
				t.Errorf("%s = %v, want %v", m.Name, h.DataPoints[0].Sum, time.Since(start))
			}
		}
	})
}

func TestOutcomes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(t), t.Context()
		for range 3 {
			must(r.client.Instance(ctx))
		}
		time.Sleep(time.Hour)
		r.server.Inject(imdstest.Fault{Effect: imdstest.Hang()})
		_, timeout := r.client.Credentials(ctx, nil)
		must(r.client.Instance(ctx))
		canceled, cancel := context.WithCancel(ctx)
		cancel()
		_, _ = r.client.Tags(canceled)
		_, end := r.hooks.Call(ctx, imds.AWS, "attest")
		end(imds.CallResult{Err: errors.New("of no known kind")})
		synctest.Wait()

		r.wantSeries("cloudmeta.call.duration", map[string]float64{
			op + "instance": 1,
			"cloud.provider=aws,cloudmeta.cache.result=hit,cloudmeta.operation.name=instance":   2,
			"cloud.provider=aws,cloudmeta.cache.result=stale,cloudmeta.operation.name=instance": 1,
			op + "credentials,error.type=timeout":                                               1,
			op + "tags,error.type=canceled":                                                     1,
			op + "attest,error.type=_OTHER":                                                     1,
		})
		r.wantSeries("cloudmeta.token.refreshes", map[string]float64{op + "session": 1, op + "credentials,error.type=timeout": 1})
		failed := make(map[string]string)
		for _, s := range r.spans.GetSpans() {
			if s.Status.Code == codes.Error {
				failed[s.Name] = s.Status.Description
			}
		}
		if diff := cmp.Diff(map[string]string{"cloudmeta credentials": timeout.Error(), "cloudmeta attest": "of no known kind"}, failed); diff != "" {
			t.Errorf("failed spans (-want +got):\n%s", diff)
		}
	})
}

func TestPollsAndProbesLeaveNoTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		ctx, parent := r.opts.TracerProvider.Tracer("app").Start(t.Context(), "parent")
		must(imds.Detect(ctx, []imds.Provider{aws.Provider(nil)}, &imds.Options{Endpoint: "127.0.0.1:1", Transport: r.server, Trace: r.hooks})).Close()
		r.watch(ctx, aws.FeedSpot)
		time.Sleep(9500 * time.Millisecond)
		parent.End()
		if spans := r.spans.GetSpans(); len(spans) != 1 || len(spans[0].Events) != 0 {
			t.Errorf("got %+v, want only the parent, with no events", spans)
		}
		// The first 404 is read again once the service has been vouched for.
		if n := r.series("cloudmeta.attempts")[op+"watch,error.type=not_found,http.response.status_code=404"]; n != 11 {
			t.Errorf("%v requests were counted for 10 polls, want 11", n)
		}
	})
}

func TestNothingLeaksEitherWay(t *testing.T) {
	defer otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator())
	otel.SetTextMapPropagator(propagation.TraceContext{})
	r := newRig(t)
	keys := must(r.client.Credentials(t.Context(), nil))
	secrets := []string{keys.SecretAccessKey.Reveal(), keys.SessionToken.Reveal()}
	for _, request := range r.server.Requests() {
		if request.Header.Get("Traceparent") != "" {
			t.Errorf("%s carried a trace header", request.Path)
		}
		secrets = append(secrets, request.Header.Values("X-Aws-Ec2-Metadata-Token")...)
	}
	var text string
	for _, s := range r.spans.GetSpans() {
		text += encode(s.Attributes...)
		for _, e := range s.Events {
			text += encode(e.Attributes...)
		}
	}
	if !strings.Contains(text, "security-credentials") {
		t.Fatalf("the requests are not in %q", text)
	}
	for _, m := range r.collect() {
		text += fmt.Sprint(r.series(m.Name))
	}
	for _, secret := range secrets {
		if strings.Contains(text, secret) {
			t.Errorf("%q is in the telemetry", secret)
		}
	}
}

// TestNamesAreKept guards users' dashboards.
func TestNamesAreKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		must(otelimds.Observe(r.client, r.opts))
		must(r.client.Instance(t.Context()))
		r.watch(t.Context())
		synctest.Wait()
		got := make(map[string]string)
		for _, m := range r.collect() {
			got[m.Name] = m.Unit
		}
		want := map[string]string{
			"cloudmeta.call.duration": "s", "cloudmeta.attempts": "{attempt}", "cloudmeta.token.refreshes": "{refresh}",
			"cloudmeta.feed.age": "s", "cloudmeta.feed.event.count": "{event}", "cloudmeta.breaker.status": "1",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestWithoutAnSDK(t *testing.T) {
	hooks := must(otelimds.NewTrace(nil))
	client := must(imds.New(aws.Provider(nil), &imds.Options{Endpoint: "127.0.0.1:1", Transport: imdstest.NewAWS(), Trace: hooks}))
	defer client.Close()
	must(client.Instance(t.Context()))
	if n := testing.AllocsPerRun(10, func() { hooks.Attempt(t.Context(), imds.Attempt{Cloud: imds.AWS, Op: "watch", Status: 200}) }); n != 0 {
		t.Errorf("a poll costs %v allocations", n)
	}
}

var errRefused = errors.New("refused")

type refusingProvider struct{ noop.MeterProvider }

func (refusingProvider) Meter(string, ...metric.MeterOption) metric.Meter { return refusingMeter{} }

type refusingMeter struct{ noop.Meter }

func (refusingMeter) Int64Counter(string, ...metric.Int64CounterOption) (metric.Int64Counter, error) {
	return nil, errRefused
}

func (refusingMeter) RegisterCallback(metric.Callback, ...metric.Observable) (metric.Registration, error) {
	return nil, errRefused
}

func TestSetupErrors(t *testing.T) {
	opts := &otelimds.Options{MeterProvider: refusingProvider{}}
	if _, err := otelimds.NewTrace(opts); !errors.Is(err, errRefused) {
		t.Errorf("NewTrace = %v", err)
	}
	if _, err := otelimds.Observe(newRig(t).client, opts); !errors.Is(err, errRefused) {
		t.Errorf("Observe = %v", err)
	}
	if _, err := otelimds.Observe(nil, nil); !errors.Is(err, imds.ErrInvalid) {
		t.Errorf("Observe(nil) = %v", err)
	}
}
