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

// NewIMDSClient returns the SDK's own metadata client, with every read sent
// through [imds.Client.Get]. It opens no socket of its own: the endpoint, session
// token, retries, time limit and breaker are all the client's. Like Get, it
// caches nothing.
//
// An error matches the client's, such as [imds.ErrNotFound]. As with the SDK's
// usual client, it also holds a [smithyhttp.ResponseError] if the service gave a
// status of failure, a [smithy.CanceledError] if the context ended without one,
// and otherwise a [smithyhttp.RequestSendError].
func NewIMDSClient(client *imds.Client) *ec2imds.Client {
	return ec2imds.New(ec2imds.Options{
		// The relay is the last step before the HTTP client, and never calls it.
		APIOptions: []func(*middleware.Stack) error{func(stack *middleware.Stack) error {
			return stack.Deserialize.Add(relay{client}, middleware.After)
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

// A relay answers the SDK's requests in place of its HTTP client, whose every
// error the SDK would take for a broken connection.
type relay struct {
	client *imds.Client
}

func (relay) ID() string { return "cloudmeta" }

func (r relay) HandleDeserialize(ctx context.Context, in middleware.DeserializeInput, _ middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
	resp, err := r.answer(ctx, in.Request)
	if err != nil {
		// The SDK drops the cause of a failure that has no response, or one of 401.
		resp, err = response(0, nil), sdkError(ctx, err)
	}
	return middleware.DeserializeOutput{RawResponse: resp}, middleware.Metadata{}, err
}

func (r relay) answer(ctx context.Context, request any) (*smithyhttp.Response, error) {
	req, ok := request.(*smithyhttp.Request)
	switch {
	case !ok:
		return nil, fmt.Errorf("%w: a request of type %T", errors.ErrUnsupported, request)
	case req.Method == http.MethodPut && req.URL.Path == "/latest/api/token":
		// The SDK insists on a token, but the real one stays with the client.
		resp := response(http.StatusOK, []byte("unused"))
		resp.Header.Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "21600")
		return resp, nil
	case req.Method != http.MethodGet:
		return nil, fmt.Errorf("%w: a %s request", errors.ErrUnsupported, req.Method)
	}
	if err := check(r.client, "get"); err != nil {
		return nil, err
	}
	body, err := r.client.Get(ctx, req.URL.Path)
	return response(http.StatusOK, body), err
}

func response(status int, body []byte) *smithyhttp.Response {
	return &smithyhttp.Response{Response: &http.Response{
		StatusCode: status, Status: fmt.Sprint(status, " ", http.StatusText(status)),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: http.Header{},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}}
}

// sdkError wraps err in the type that the SDK's callers look for.
func sdkError(ctx context.Context, err error) error {
	status := 0
	if e := (*imds.Error)(nil); errors.As(err, &e) {
		status = e.Status
	}
	if status == http.StatusNotFound && !errors.Is(err, imds.ErrNotFound) {
		// The token request got it. Callers would read 404 as "no Spot notice".
		status = http.StatusForbidden
	}
	switch {
	case status >= http.StatusMultipleChoices:
		return &smithyhttp.ResponseError{Response: response(status, nil), Err: err}
	case ctx.Err() != nil:
		return &smithy.CanceledError{Err: err}
	}
	return &smithyhttp.RequestSendError{Err: err}
}
