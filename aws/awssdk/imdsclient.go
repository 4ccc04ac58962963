package awssdk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2imds "github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/cloudmeta/cloudmeta/imds"
)

// NewIMDSClient returns the SDK's own metadata client, set up to send every read
// through [imds.Client.Get]. It opens no connection itself: client supplies the
// endpoint, session token, retries, timeout and circuit breaker. Like Get, it
// caches nothing.
//
// Its errors wrap those of client, such as [imds.ErrNotFound]. They also wrap the
// type that the SDK's usual client would return: a [smithyhttp.ResponseError] if
// the service sent an error status, a [smithy.CanceledError] if the context ended
// without such a status, and otherwise a [smithyhttp.RequestSendError].
func NewIMDSClient(client *imds.Client) *ec2imds.Client {
	return ec2imds.New(ec2imds.Options{
		// The forwarder is the last middleware. It answers every request itself, so
		// the HTTP client below is never called.
		APIOptions: []func(*middleware.Stack) error{func(stack *middleware.Stack) error {
			return stack.Deserialize.Add(forwarder{client}, middleware.After)
		}},
		HTTPClient: smithyhttp.ClientDoFunc(func(*http.Request) (*http.Response, error) {
			return nil, fmt.Errorf("%w: an option removed awssdk's middleware", imds.ErrInvalid)
		}),
		// Setting these two keeps the SDK from reading the environment.
		Endpoint:          "http://cloudmeta.invalid",
		ClientEnableState: ec2imds.ClientEnabled,

		Retryer:               aws.NopRetryer{},
		DisableDefaultTimeout: true,
		EnableFallback:        aws.FalseTernary,
	})
}

// A forwarder is SDK middleware that answers requests from an imds.Client. It is
// not an HTTP client because the SDK treats every error from one of those as a
// broken connection.
type forwarder struct {
	client *imds.Client
}

func (forwarder) ID() string { return "cloudmeta" }

func (r forwarder) HandleDeserialize(ctx context.Context, in middleware.DeserializeInput, _ middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
	resp, err := r.respond(ctx, in.Request)
	if err != nil {
		// The SDK discards the error if the response is nil or has status 401, so
		// return an empty response with it.
		resp, err = newResponse(0, nil), toSDKError(ctx, err)
	}
	return middleware.DeserializeOutput{RawResponse: resp}, middleware.Metadata{}, err
}

func (r forwarder) respond(ctx context.Context, request any) (*smithyhttp.Response, error) {
	req, ok := request.(*smithyhttp.Request)
	switch {
	case !ok:
		return nil, fmt.Errorf("%w: a request of type %T", errors.ErrUnsupported, request)
	case req.Method == http.MethodPut && req.URL.Path == "/latest/api/token":
		// The SDK needs a session token, so give it a dummy. The client keeps the real one.
		resp := newResponse(http.StatusOK, []byte("unused"))
		resp.Header.Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "21600")
		return resp, nil
	case req.Method != http.MethodGet:
		return nil, fmt.Errorf("%w: a %s request", errors.ErrUnsupported, req.Method)
	}
	if err := checkClient(r.client, "get"); err != nil {
		return nil, err
	}
	body, err := r.client.Get(ctx, req.URL.Path)
	return newResponse(http.StatusOK, body), err
}

func newResponse(status int, body []byte) *smithyhttp.Response {
	return &smithyhttp.Response{Response: &http.Response{
		StatusCode: status, Status: fmt.Sprint(status, " ", http.StatusText(status)),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: http.Header{},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}}
}

// toSDKError wraps err in the type that the SDK's callers look for.
func toSDKError(ctx context.Context, err error) error {
	status := 0
	if e := (*imds.Error)(nil); errors.As(err, &e) {
		status = e.Status
	}
	if status == http.StatusNotFound && !errors.Is(err, imds.ErrNotFound) {
		// This 404 came from the token request. Callers would take it to mean that
		// the key is absent, for example that there is no Spot notice.
		status = http.StatusForbidden
	}
	switch {
	case status >= http.StatusMultipleChoices:
		return &smithyhttp.ResponseError{Response: newResponse(status, nil), Err: err}
	case ctx.Err() != nil:
		return &smithy.CanceledError{Err: err}
	}
	return &smithyhttp.RequestSendError{Err: err}
}
