package imds

import (
	"context"
	"fmt"
	"slices"
)

// UserData returns the data given to the machine at launch, which may be
// compressed. It is not cached. If there is none, the error is [ErrNotFound].
func (c *Client) UserData(ctx context.Context) ([]byte, error) {
	const op = "user_data"
	return runUncached(ctx, c, op, func(ctx context.Context) ([]byte, error) {
		service := withNotFoundCheck(validated(c.provider.UserData, checkUserData))
		local := validated(c.provider.Local.UserData, checkUserData)
		data, err := typed[[]byte](c.askSources(ctx, c.newWaiter(ctx), c.newSources(op, asWork(service), asWork(local))))
		return slices.Clone(data), err
	})
}

func checkUserData(data []byte) ([]byte, error) {
	if len(data) == 0 {
		return nil, fmt.Errorf("%w: the user data is empty", ErrNotFound)
	}
	return data, nil
}
