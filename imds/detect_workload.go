package imds

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// findStandalone returns the candidate whose platform has no metadata service, so
// that probing for one would be useless.
func findStandalone(candidates []Provider, o Options) (Provider, bool) {
	i := slices.IndexFunc(candidates, func(p Provider) bool {
		plan, _ := planWorkload(p, o) // New reports a wrong setting.
		return plan.Standalone
	})
	if i < 0 {
		return Provider{}, false
	}
	return candidates[i], true
}

// fallBackToWorkload is for when detection has failed with err. If that shows that
// there is no metadata service to use, and workload credentials were asked for, a
// platform's variables are enough.
func fallBackToWorkload(ctx context.Context, candidates []Provider, o Options, err error) (*Client, error) {
	noService := errors.Is(err, ErrNotDetected) && !errors.Is(err, ErrUnavailable) || errors.Is(err, ErrDisabled)
	if !noService || ctx.Err() != nil {
		return nil, err
	}
	for _, p := range candidates {
		switch plan, _ := planWorkload(p, o); {
		case plan.Used:
			standalone := *p.Workload
			standalone.Standalone, p.Workload = true, &standalone
			return New(p, &o)
		case plan.Overlooked && errors.Is(err, ErrNotDetected):
			e := toError(err)
			e.Hint = fmt.Sprintf("%s is set; for the credentials that %s gives, set CLOUDMETA_CREDENTIALS=workload", plan.Variable, plan.Platform)
			err = e
		}
	}
	return nil, err
}
