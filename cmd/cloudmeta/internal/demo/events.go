package demo

import (
	"context"
	"errors"
	"time"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func spotNotices(ctx context.Context, s *stage) {
	for _, cloud := range []struct {
		id     imds.Cloud
		name   string
		server *imdstest.Server
		notice time.Duration
	}{
		{imds.AWS, "AWS", imdstest.NewAWS(), 2 * time.Minute},
		{imds.Azure, "Azure", imdstest.NewAzure(), 30 * time.Second},
		{imds.GCP, "GCP", imdstest.NewGCP(), 30 * time.Second},
	} {
		c := s.closeLater(cloudmeta.Detect(ctx, s.options(cloud.server, imds.Options{})))
		if c == nil {
			return
		}
		next := s.watch(ctx, c)
		if _, ok := next(feedsHealthy); !ok {
			return
		}
		sleep(ctx, 400*time.Millisecond) // notices do not come in step with polls
		published := time.Now()
		if _, err := cloud.server.Preempt(cloud.notice); !s.noError(err) {
			return
		}
		s.service("%s takes the machine back", cloud.name)
		u, ok := next(hasAdded)
		if !ok {
			return
		}
		s.expect(c.Cloud() == cloud.id && isOurPreemption(u), "%s %s, heard after %s", c.Cloud(), describeUpdate(u), term.Duration(time.Since(published)))
	}
}

func slowEvents(ctx context.Context, s *stage) {
	const hold = 2500 * time.Millisecond
	server := imdstest.NewAzure()
	server.Update(func(m *imdstest.Machine) { m.Azure.FirstEventsDelay = hold })
	c := s.client(azure.Provider(nil), server, imds.Options{BlindAfter: time.Second})
	if c == nil {
		return
	}
	first, err := c.Credentials(ctx, nil)
	if !s.noError(err) {
		return
	}
	s.service("holds the first events request for %s (shortened from 24s)", term.Duration(hold))
	next := s.watch(ctx, c)
	u, ok := next(anyUpdate)
	if !ok {
		return
	}
	s.expect(u.Err != nil && len(u.Pending) == 0, "%s: neither an event nor \"none\"", describeUpdate(u))
	token, err := c.Credentials(ctx, nil)
	if !s.noError(err) {
		return
	}
	fetched := requestsTo(server, "/token")
	s.expect(fetched == 1 && token.AccessToken.Reveal() == first.AccessToken.Reveal(),
		"still has its token, which expires %s (%s in all)", term.Relative(token.Expires), term.Count(fetched, "request"))
	if _, ok = next(feedsHealthy); !ok {
		return
	}

	if _, err := server.Publish(imdstest.Event{Code: "Preempt", Resources: []string{"neighbour"}}); !s.noError(err) {
		return
	}
	s.service("answers at last, and evicts a neighbouring VM")
	ours, err := c.Events(ctx, nil)
	if !s.noError(err) {
		return
	}
	s.expect(len(ours) == 0, "%s for this VM", describeUpdate(imds.Update{Pending: ours}))

	if _, err := server.Preempt(30 * time.Second); !s.noError(err) {
		return
	}
	s.service("evicts this VM")
	if u, ok = next(hasAdded); ok {
		s.expect(isOurPreemption(u), "%s", describeUpdate(u))
	}
}

func lostToken(ctx context.Context, s *stage, disabled imds.Provider) {
	const idPath = "/latest/meta-data/instance-id"
	server := imdstest.NewAWS()
	off := s.client(disabled, server, imds.Options{})
	c := s.client(aws.Provider(nil), server, imds.Options{BlindAfter: time.Second})
	if off == nil || c == nil {
		return
	}
	s.service("is off limits: AWS_EC2_METADATA_DISABLED=true")
	_, err := off.Instance(ctx)
	sent := len(server.Requests())
	s.expect(errors.Is(err, imds.ErrDisabled) && sent == 0, "error %q, with %s sent", imds.ErrorKind(err), term.Count(sent, "request"))

	next := s.watch(ctx, c)
	if _, ok := next(feedsHealthy); !ok {
		return
	}
	server.RevokeTokens()
	s.service("is allowed again, and revokes the session token in mid-run")
	id, err := c.Get(ctx, idPath)
	if !s.noError(err) {
		return
	}
	s.expect(string(id) == server.Machine().ID, "notices nothing, and reads %s", id)

	server.Inject(imdstest.Fault{Effect: imdstest.HopLimit()})
	server.RevokeTokens()
	s.service("drops token replies, 401 to the rest (shortened from 10m)")
	short, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if _, err = c.Get(short, idPath); err == nil {
		s.expect(false, "a read worked without a token")
		return
	}
	s.expect(errors.Is(err, aws.ErrHopLimit), "%s; hint: %s", failure.Cause(err), failure.Of(err).Hint)
	if _, ok := next(feedsUnknown); !ok {
		return
	}

	server.Heal()
	if _, err := server.Preempt(2 * time.Minute); !s.noError(err) {
		return
	}
	s.service("heals, and takes the machine back")
	if u, ok := next(hasAdded); ok {
		s.expect(isOurPreemption(u), "%s, on the same watch", describeUpdate(u))
	}
}
